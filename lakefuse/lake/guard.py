"""Who may do what: a repo's settings and modes, applied to a caller."""

import os
from collections.abc import Iterable
from functools import lru_cache

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, LakeError, ProtectedBranch, ReadOnly
from lakefuse.history.events import Access
from lakefuse.history.repo import Repo
from lakefuse.names import show_path
from lakefuse.objects.model import Entry
from lakefuse.policy.access import AccessRules, mode_admits
from lakefuse.policy.settings import Settings, parse_settings

_parse = lru_cache(maxsize=256)(parse_settings)


def settings_of(repo: Repo) -> Settings:
    return _parse(repo.state.settings)


def reservation(repo: Repo, branch: str) -> ReadOnly | None:
    if holder := repo.state.reserved.get(branch):
        return ReadOnly(f"only {holder} changes {branch} of {repo.name}", hint="work on another branch")
    return None


def write_refusal(repo: Repo, branch: str) -> LakeError | None:
    """Why nobody may write to, commit on or delete this branch, if so."""
    if settings_of(repo).protects(branch):
        return ProtectedBranch(f"{branch} of {repo.name} is protected")
    return reservation(repo, branch)


def require_unprotected(repo: Repo, branch: str) -> None:
    if refusal := write_refusal(repo, branch):
        raise refusal


class Guard:
    """The mount's owner holds the store's credentials, so neither rules nor modes can bind them."""

    def __init__(self) -> None:
        self.owner = os.geteuid()

    def is_owner(self, uid: int) -> bool:
        return uid in (self.owner, 0)

    def is_admin(self, repo: Repo, caller: Caller) -> bool:
        return self.is_owner(caller.uid) or settings_of(repo).is_admin(caller)

    def require_admin(self, repo: Repo | None, caller: Caller, purpose: str) -> None:
        if not (self.is_admin(repo, caller) if repo else self.is_owner(caller.uid)):
            raise AccessDenied(
                f"only the mount's owner and the repo's admins may {purpose}", hint="ask one of them"
            )

    def rules(self, repo: Repo, uid: int) -> AccessRules | None:
        """The access rules that bind this user, if any do."""
        return None if self.is_owner(uid) else settings_of(repo).access or None

    def may_read(self, repo: Repo, caller: Caller, path: bytes) -> bool:
        """Going by the access rules alone."""
        rules = self.rules(repo, caller.uid)
        return not rules or rules.may_read(caller, path)

    def admits(self, access: Access | Entry, caller: Caller, wanted: int) -> bool:
        return self.is_owner(caller.uid) or mode_admits(access, caller, wanted)

    def require_mode(self, access: Access, caller: Caller, wanted: int, name: str) -> None:
        if not self.admits(access, caller, wanted):
            verb = "write" if wanted & os.W_OK else "read"
            raise AccessDenied(
                f"{caller.login} has no {verb} permission on {name}", hint="ask its owner to chmod it"
            )

    def require_writes(self, repo: Repo, caller: Caller, paths: Iterable[bytes]) -> None:
        """`paths` is not read unless rules bind the caller."""
        if not (rules := self.rules(repo, caller.uid)):
            return
        for path in paths:
            if not rules.may_write(caller, path):
                named = show_path(path) if rules.may_read(caller, path) else "one of the paths"
                raise AccessDenied(
                    f"an access rule keeps {caller.login} from changing {named}",
                    hint="aim the action at your own paths, or ask someone who may write there",
                )

    def require_merger(self, repo: Repo, ref: str, caller: Caller, *, is_tag: bool = False) -> None:
        settings = settings_of(repo)
        is_protected = settings.protects_tag(ref) if is_tag else settings.protects(ref)
        if is_protected and not settings.may_merge(caller):
            raise AccessDenied(
                f"{caller.login} is not among the mergers of {repo.name}",
                hint="ask one of them; see `lakefuse config`",
            )
