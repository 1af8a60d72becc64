"""A job that never started is listed under the device that it asked for."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute("UPDATE jobs SET device_name = selector WHERE device_name IS NULL AND kind = 'run'")
