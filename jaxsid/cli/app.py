"""The command line: its commands, and how they fail. JAX is imported only once work begins."""

from typing import Any

import click

from ..numerics.errors import DataError, DivergenceError
from ..report.printing.terminal import printable
from .dependence import dependence
from .identify import identify
from .simulate import simulate


class _Commands(click.Group):
    """Bad input is one message and status 2. A simulation that diverges is status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # A reader such as `head` has had enough; click ends quietly.
        except (DataError, DivergenceError, OSError) as error:
            click.echo(printable(f"jaxsid: {error}"), err=True)
            ctx.exit(1 if isinstance(error, DivergenceError) else 2)


@click.group(cls=_Commands, commands=[identify, dependence, simulate])
@click.version_option(package_name="jaxsid", message="jaxsid %(version)s")
def app() -> None:
    """Time series in, differential equations out."""
