from tests.support.users import public, public_mounts, public_programs, users  # noqa: F401
