from tests.cli.conftest import scopewise

__all__ = ["scopewise"]
