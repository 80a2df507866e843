"""From files to reports: `identify`, storage, plots and the command line."""
