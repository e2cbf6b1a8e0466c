"""Setting up a run of a plan: a new one, or the rest of one whose controller was ended."""

import contextlib
import fcntl
import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

from umhpy._plans.agent.record import Record
from umhpy._plans.agent.service import AgentService, Site
from umhpy._plans.agent.workers import Agent
from umhpy._plans.controller.run_state import RunState
from umhpy._plans.controller.transports import Direct, OverHttp, Wire
from umhpy._plans.controller.workers import Contact, Run
from umhpy._plans.file.reader import Plan
from umhpy._plans.http_gateway import HttpGateway
from umhpy._plans.state_file import StateFile
from umhpy._plugin.step import Step
from umhpy._runtime.worker import Child
from umhpy._util import text
from umhpy._util.clock import wall_ms
from umhpy._util.errors import format_error


class CannotLaunch(Exception):
    pass


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _folder_for(plan: Plan) -> Path:
    """Not beside the plan, which may be read-only, or be swept by the plan's own first stage."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(
        base,
        "umhpy",
        "plans",
        _digest(repr((str(plan.path.resolve()), sorted(plan.given.items())))),
    )


@contextlib.asynccontextmanager
async def launched(
    plan: Plan, kinds: Mapping[str, type[Step]], show: Callable[[str, str, str], None]
) -> AsyncIterator[Run]:
    """What it notes on the disk is removed if the run has ended when the block is left."""
    folder = _folder_for(plan)
    shelf = StateFile(folder / "course.json", RunState)
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (earlier := shelf.load()):
                _empty(folder)
            await shelf.save(course := earlier.resumed() if earlier else _first_course(plan))
        except BlockingIOError:
            raise CannotLaunch(f"{plan.path} is already being run") from None
        except OSError as error:
            cause = f"cannot keep the run's progress in {folder}: {format_error(error)}"
            raise CannotLaunch(f"{cause}; set XDG_STATE_HOME to a folder that takes it") from None
        except ValueError:
            raise CannotLaunch(f"{shelf.path} is damaged; remove it to start afresh") from None
        run = Run(course, {}, shelf.save, show, is_resumed=earlier is not None)
        _connect(run, plan, kinds, folder)
        yield run
        if run.course.has_ended(run.sightings()):
            with contextlib.suppress(OSError):
                shelf.path.unlink()
                _empty(folder)
                folder.rmdir()


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        path.unlink()


def _first_course(plan: Plan) -> RunState:
    return RunState(
        run=secrets.token_hex(16),
        name=plan.name,
        stages=plan.stages,
        agents={name: member.assignment.components for name, member in plan.agents.items()},
        lease=plan.lease,
        started_ms=wall_ms(),
    )


def _connect(run: Run, plan: Plan, kinds: Mapping[str, type[Step]], folder: Path) -> None:
    tokens: set[str] = set()

    def conceal(*more: str) -> None:
        if not tokens.issuperset(more):
            tokens.update(more)
            text.register_secrets(tokens)

    conceal(*(member.token for member in plan.agents.values()))
    here = plan.path.absolute().parent
    # The file may have been edited since the run began. A local agent has its own copy.
    for name in run.course.agents:
        member, record = plan.agents.get(name), folder / f"agent-{_digest(name)}.json"
        wire: Wire
        if member and member.url != "local" and not record.exists():
            wire = OverHttp(member.url, member.token, member.tls, run.course.lease)
        else:
            gateway = HttpGateway(member.config if member else here / "umhpy.yaml", conceal)
            post = AgentService(Site(StateFile(record, Record), kinds, here, gateway))
            wire, run.agents[name] = Direct(post), Child(Agent, post)
        assignment = member.assignment if member and not run.is_resumed else None
        run.contacts[name] = Contact(name, wire, assignment)
