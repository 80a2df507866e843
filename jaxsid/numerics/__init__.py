"""Status codes, linear algebra and the Kalman filter."""
