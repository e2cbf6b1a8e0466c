"""Handing messages to a broker's plugin in the way that the broker can take them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from umhpy._outputs.acknowledgements import Acknowledgements, refusals_of
from umhpy._outputs.call import Call
from umhpy._outputs.hang_ups import HangUps, Suspect
from umhpy._outputs.throttle import Throttle
from umhpy._plugin.output import Output, Refusal
from umhpy._util.capabilities import overrides

if TYPE_CHECKING:
    from umhpy._outputs.rate_limit import RateLimit

# A connection that lasts this long with no message waiting ends a search for a hang-up.
_STEADY_AFTER = 15.0
_MAX_PIECES = 8


class _Piece(NamedTuple):
    """The first remaining messages of a call, as the plugin was given them."""

    call: Call
    indexes: Sequence[int]
    #: What the plugin has returned, and that as a future.
    handle: Awaitable[Sequence[Refusal]]
    answer: asyncio.Future[Sequence[Refusal]]

    @property
    def has_result(self) -> bool:
        answer = self.answer
        return answer.done() and not answer.cancelled() and not answer.exception()


class Sender:
    """All of one output's messages pass through it. It outlives connections.

    Usually each call goes to the plugin at once and whole. While the broker limits the rate
    (`throttle`) or hangs up at some message (`hang_ups`), calls wait here and go in rounds. With
    `max_rate` they always do.
    """

    _output: Output[Any]
    _acks: Acknowledgements

    def __init__(self, is_blocked: Callable[[str], bool], max_rate: int | None = None) -> None:
        self._rate_limit: RateLimit | None = None
        if max_rate:
            from umhpy._outputs import rate_limit

            self._rate_limit = rate_limit.RateLimit(max_rate)
        self.throttle = Throttle()
        self.hang_ups = HangUps(is_blocked)
        #: Whether the plugin can send messages ahead of those that it has queued.
        self.can_overtake = False
        #: Whether the broker has accepted values on this connection, if only part of a call.
        self.has_delivered = False
        self._loop = asyncio.get_running_loop()
        # The pieces whose answers have not been dealt with, in the order in which they were sent.
        self._open: list[_Piece] = []
        self._waiting: list[Call] = []
        self._rounds: asyncio.Task[None] | None = None
        self._error: BaseException | None = None
        self._attached_at = 0.0
        # What the round under way is. A control is neither.
        self._is_alone = self._is_trial = False

    def attach(self, output: Output[Any], acks: Acknowledgements) -> None:
        self._output, self._acks, self._error = output, acks, None
        self.can_overtake = overrides(type(output), Output.publish_status)
        self.has_delivered, self._attached_at = False, self._loop.time()
        self.throttle.on_connect(self._attached_at)

    def detach(self, error: str) -> bool:
        """Learns from how the connection ended. Returns whether to reconnect without a back-off."""
        if self._rounds:
            self._rounds.cancel()
        oldest: dict[str, Suspect] = {}
        for piece in self._open:
            call, indexes = piece.call, piece.indexes
            answered, refusals = self._answered_so_far(piece)
            if not piece.has_result:
                index = indexes[min(answered, len(indexes) - 1)]
                oldest.setdefault(call.kind, Suspect.at(call, index))
            call.remaining = call.remaining[min([answered, *(r.index for r in refusals)]) :]
        has_advanced = self.hang_ups.on_connection_lost(
            self._loop.time(),
            set(oldest.values()),
            error,
            was_alone=self._is_alone,
            was_trial=self._is_trial,
        )
        self._open, self._waiting, self._rounds = [], [], None
        self._is_alone = self._is_trial = False
        return has_advanced

    def send(self, call: Call) -> asyncio.Future[Sequence[Refusal]]:
        """Sends the call's remaining messages. A quota only delays the answer, which it returns."""
        call.answer = answer = self._loop.create_future()
        if self._error:
            call.fail(self._error)
        elif not call.remaining:
            call.finish()
        elif self._rounds or self._needs_rounds(call) or self._has_met_a_quota():
            self._waiting.append(call)
            self._note_waiting_values()
            self._start_rounds()
        else:
            self._send_whole(call)
        return answer

    def _needs_rounds(self, call: Call) -> bool:
        is_slowed = bool(self._rate_limit) or self.throttle.is_active(self._loop.time())
        return is_slowed or self.hang_ups.concerns(call)

    def _has_met_a_quota(self) -> bool:
        """Whether an open piece has a refusal for quota, which a new call must not overtake."""
        for piece in self._open:
            _, refusals = self._answered_so_far(piece)
            if any(refusal.throttled for refusal in refusals):
                return True
        return False

    def _answered_so_far(self, piece: _Piece) -> tuple[int, Sequence[Refusal]]:
        """How many of the piece's first messages have an answer, and its refusals until now."""
        if piece.has_result:
            return len(piece.indexes), piece.answer.result()
        return self._output.answered_so_far(piece.handle)

    def _note_waiting_values(self) -> None:
        are_waiting = any(call.kind == "values" and call.remaining for call in self._waiting)
        self.throttle.on_waiting(self._loop.time(), has_values=are_waiting)

    def _send_whole(self, call: Call) -> None:
        piece = self._hand_over(call, len(call.remaining))
        piece.answer.add_done_callback(partial(self._on_whole_answered, piece))

    def _on_whole_answered(self, piece: _Piece, _: object) -> None:
        if self._rounds or not any(each is piece for each in self._open):
            return
        try:
            refusals = self._refusals(piece)
        except Exception as error:
            self._fail(error)
            return
        if any(refusal.throttled for refusal in refusals):
            self._start_rounds()
        else:
            self._settle(piece, refusals, set())

    def _hand_over(self, call: Call, count: int) -> _Piece:
        output, indexes = self._output, call.remaining[:count]
        messages, labels = call.messages, call.labels
        if count < len(messages):
            messages, labels = messages.select(indexes), labels and [labels[n] for n in indexes]
        if call.kind == "subscriptions":
            handle = output.subscribe([topic for topic, _, _ in messages])
        elif call.kind != "values" and self.can_overtake:
            handle = output.publish_status(messages)
        elif labels:
            handle = output.publish_labelled(messages, labels)
        else:
            handle = output.publish(messages)
        items = count if call.kind in ("values", "results") else 0
        answer = self._acks.track(
            handle, items, lambda: output.answered_so_far(handle)[0], messages
        )
        self._open.append(piece := _Piece(call, indexes, handle, answer))
        return piece

    def _refusals(self, piece: _Piece) -> Sequence[Refusal]:
        """Raises the piece's error. Slowing down does not help a topic with a quota of its own."""
        refusals, over_quota = refusals_of(piece.answer), self.throttle.topics_over_quota
        if not over_quota:
            return refusals
        topics = [piece.call.topic(index) for index in piece.indexes]
        over_quota -= set(topics) - {topics[refusal.index] for refusal in refusals}
        return [
            replace(refusal, throttled=False) if topics[refusal.index] in over_quota else refusal
            for refusal in refusals
        ]

    def _settle(self, piece: _Piece, refusals: Sequence[Refusal], held_up: set[str]) -> None:
        """Takes in a piece's answer. `held_up` gathers the topics that have a message to repeat.

        Later messages of such a topic are repeated too, so that its newest value arrives last.
        """
        call, indexes = piece.call, piece.indexes
        self._open = [each for each in self._open if each is not piece]
        refused = {indexes[refusal.index]: refusal for refusal in refusals}
        again = []
        for index in indexes if refused or held_up else ():
            refusal = refused.get(index)
            if refusal and not refusal.throttled:
                call.refusals.append(replace(refusal, index=index))
            elif refusal or call.topic(index) in held_up:
                again.append(index)
                held_up.add(call.topic(index))
        if not refused and not again:
            self.hang_ups.on_accepted(call, indexes[-1])
            self.has_delivered |= call.kind == "values"
        rest = call.remaining[len(indexes) :]
        call.remaining = [*again, *rest] if again else rest
        if not call.remaining:
            call.finish()

    def _fail(self, error: BaseException) -> None:
        self._error = error
        for call in (*(piece.call for piece in self._open), *self._waiting):
            call.fail(error)

    def _start_rounds(self) -> None:
        self._rounds = self._rounds or asyncio.create_task(self._run_rounds())

    async def _run_rounds(self) -> None:
        try:
            self._waiting[:0] = [piece.call for piece in self._open]
            await self._wait_for_answers()
            while any(map(self._needs_rounds, self._calls_by_priority())):
                self._note_waiting_values()
                if pause := self.throttle.pause(self._loop.time()):
                    await asyncio.sleep(pause)
                # What has the highest priority is chosen after this wait.
                if self._rate_limit:
                    await self._rate_limit.wait_for_room()
                await self._send_round()
            while self._waiting:
                self._send_whole(self._waiting[0])
                del self._waiting[0]
            self._rounds = None
            self._note_waiting_values()
            if self._loop.time() - self._attached_at > _STEADY_AFTER:
                self.hang_ups.on_steady()
        except Exception as error:
            self._fail(error)

    def _calls_by_priority(self) -> list[Call]:
        """Drops the waiting calls that have ended, and puts values last."""
        calls = [call for call in self._waiting if call.answer and not call.answer.done()]
        self._waiting = sorted(calls, key=lambda call: call.kind == "values")
        return self._waiting

    async def _send_round(self) -> None:
        if not (calls := self._calls_by_priority()):
            return
        call = calls[0]
        self.hang_ups.refuse_set_aside(call, self._loop.time())
        if not call.remaining:
            call.finish()
            await asyncio.sleep(0)
        elif self.hang_ups.concerns(call):
            await self._send_suspicious(call)
        elif self._needs_rounds(call):
            plain = [call]
            for later in calls[1:_MAX_PIECES]:
                if self.hang_ups.concerns(later):
                    break
                plain.append(later)
            if self.throttle.is_active(self._loop.time()):
                await self._exchange(self.throttle.next_round(plain))
            else:
                await self._exchange([(each, len(each.remaining)) for each in plain])
        else:
            await self._exchange([(call, len(call.remaining))])

    async def _send_suspicious(self, call: Call) -> None:
        count, first = self.hang_ups.piece_size(call), Suspect.at(call, call.remaining[0])
        if self.throttle.is_active(self._loop.time()):
            count = min(count, self.throttle.next_round([call])[0][1])
        if trial := self.hang_ups.trial(first):
            self._is_trial = await self._pass_controls(*trial)
        self._is_alone = count == 1
        await self._exchange([(call, count)])
        self._is_alone = self._is_trial = False
        self.hang_ups.on_piece_answered(first)

    async def _pass_controls(self, pause: float, count: int) -> bool:
        """Returns whether the broker has just accepted that many other messages."""
        await asyncio.sleep(pause)
        if not (control := self.hang_ups.take_control(self._calls_by_priority())):
            return False
        for _ in range(count):
            control.restart()
            await self._exchange([(control, 1)])
            if control.remaining or control.refusals:
                return False
        return True

    async def _exchange(self, pieces: list[tuple[Call, int]]) -> None:
        """Sends one round, or as much of it as `max_rate` allows, and deals with its answers."""
        if not self._rate_limit:
            await self._exchange_now(pieces)
            return
        async with self._rate_limit.admit(pieces) as admitted:
            await self._exchange_now(admitted)

    async def _exchange_now(self, pieces: list[tuple[Call, int]]) -> None:
        began, (oldest, _) = self._loop.time(), pieces[0]
        first = oldest.remaining[0]
        for call, count in pieces:
            self._hand_over(call, count)
        throttled = await self._wait_for_answers()
        if self.throttle.is_active(now := self._loop.time()):
            self.throttle.on_round(began, now, sum(count for _, count in pieces), len(throttled))
        if oldest.kind == "values":
            is_held_up = first in oldest.remaining[:1]
            self.throttle.on_oldest_value(oldest.topic(first), is_refused=is_held_up)

    async def _wait_for_answers(self) -> list[Refusal]:
        """Settles the open pieces in order, and returns the refusals for quota."""
        held_up: set[str] = set()
        throttled = []
        while self._open:
            piece = self._open[0]
            await asyncio.wait([piece.answer])
            refusals = self._refusals(piece)
            throttled += [refusal for refusal in refusals if refusal.throttled]
            if throttled:
                self.throttle.on_refusal(self._loop.time())
            waited = len(piece.call.remaining)
            self._settle(piece, refusals, held_up)
            if piece.call.kind == "values" and len(piece.call.remaining) < waited:
                self.throttle.on_value_passed(self._loop.time())
        return throttled
