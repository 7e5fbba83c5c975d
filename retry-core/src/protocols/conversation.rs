//! One connection: puts its pieces together into messages, and its handshake and first request into one attempt.

use bytes::BytesMut;

use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, Notice, Origin, Role, Verdict};
use super::{Content, End, Fingerprinter, Grammar, Message, Side, Tapped, Turn};
use crate::model::{Caller, Failure, Span, Time};

/// No message that the probes forward is longer.
const LONGEST_MESSAGE: usize = 80 * 1024;
/// A client that leaves sooner than this was not waiting for an answer.
pub const SHORTEST_TIMEOUT: Span = Span::millis(10);
/// How long a handshake's result waits for the first request, which may overrule it.
const GOOD_GREETING_WAITS: Span = Span::seconds(1);
const BAD_GREETING_WAITS: Span = Span::millis(250);
/// A stream that has been answering for this long is working, and so is a command that has been blocking.
pub(super) const STREAM_WORKS_AFTER: Span = Span::seconds(2);
const QUESTION_EXPIRES: Span = Span::seconds(30);

pub(super) struct Conversation {
    protocol: &'static Definition,
    grammar: Box<dyn Grammar>,
    exchanges: Exchanges,
    /// By side: the start of a message, how many pieces there have been, and whether the place in the bytes is known.
    unread: [BytesMut; 2],
    sequences: [u16; 2],
    in_step: [bool; 2],
    greeting: Option<Verdict>,
    /// Its first attempt has failed, so what else was asked by then fails with it.
    refused_at: Option<Time>,
}

impl Conversation {
    pub fn new(piece: &Tapped, fingerprinter: Fingerprinter) -> Self {
        let mut exchanges = Exchanges::new(piece.origin.clone());
        let is_from_start = !piece.is_joined && matches!(piece.sequences, [1, 0] | [0, 1]);
        let mut grammar = (piece.protocol.grammar)(fingerprinter);
        if is_from_start {
            grammar.begin(&mut exchanges);
        } else {
            grammar.lose_track();
        }
        Self {
            protocol: piece.protocol,
            grammar,
            exchanges,
            unread: Default::default(),
            sequences: [0; 2],
            in_step: [is_from_start; 2],
            greeting: None,
            refused_at: None,
        }
    }

    pub fn active_at(&self) -> Time {
        self.exchanges.origin.at
    }

    /// Roughly, in bytes.
    pub fn weight(&self) -> usize {
        let unread: usize = self.unread.iter().map(BytesMut::capacity).sum();
        size_of::<Self>() + unread + self.exchanges.open.capacity() * size_of::<Verdict>() + self.grammar.weight()
    }

    pub fn take(&mut self, piece: &Tapped, caller: Caller, out: &mut Vec<Notice>) {
        (self.exchanges.origin, self.exchanges.caller) = (piece.origin.clone(), caller);
        let mut expected = std::mem::replace(&mut self.sequences, piece.sequences);
        if let Content::Bytes { side, .. } = piece.content {
            expected[side as usize] = expected[side as usize].wrapping_add(1);
        }
        // The two sides' hooks may run at once, so the other's count may be a piece ahead or behind.
        let is_lost = |side: Side| match piece.content {
            Content::Bytes { side: own, .. } if own != side => false,
            _ => expected[side as usize] != piece.sequences[side as usize],
        };
        if self.protocol.order != Order::Datagrams && (is_lost(Side::Client) || is_lost(Side::Peer)) {
            self.lose_track();
        }
        match piece.content {
            Content::Bytes { side, bytes, is_cut, is_aligned, turn } => {
                if turn.is_none() {
                    self.sequences[side.other() as usize] = expected[side.other() as usize];
                }
                turn.inspect(|turn| self.begin_turn(turn));
                self.in_step[side as usize] |= is_aligned && self.protocol.is_multiplexed();
                if self.in_step[side as usize] {
                    self.read(side, bytes, is_cut);
                }
                if turn.is_some_and(|turn| turn.is_incomplete) {
                    self.grammar.cut_off(&mut self.exchanges);
                    (self.exchanges.is_incomplete, self.in_step[Side::Client as usize]) = (true, false);
                }
            }
            Content::End(end) => self.end(&end),
        }
        self.settle(out);
        if matches!(piece.content, Content::End(End { is_last: true, .. })) {
            self.release_greeting(out);
        }
    }

    fn lose_track(&mut self) {
        while !self.exchanges.open.is_empty() {
            self.exchanges.close(0, Answer::Unknown);
        }
        (self.unread, self.in_step) = Default::default();
        self.grammar.lose_track();
    }

    fn begin_turn(&mut self, turn: &Turn) {
        if self.protocol.is_multiplexed() {
            return;
        }
        if !turn.is_unbroken {
            self.grammar.lose_track();
        }
        self.grammar.begin_turn();
        self.exchanges.open.clear();
        (self.unread, self.in_step) = (Default::default(), [true; 2]);
        (self.exchanges.answered, self.exchanges.is_incomplete) = (turn.answered, false);
    }

    fn read(&mut self, side: Side, bytes: &[u8], is_cut: bool) {
        let unread = &mut self.unread[side as usize];
        unread.extend_from_slice(bytes);
        while let Some(len) = self.grammar.frame(side, unread).filter(|len| (1..=unread.len()).contains(len)) {
            self.grammar.read(Message { side, bytes: &unread.split_to(len), is_whole: true }, &mut self.exchanges);
        }
        if is_cut && !unread.is_empty() {
            self.grammar.read(Message { side, bytes: unread, is_whole: false }, &mut self.exchanges);
        } else if unread.len() > LONGEST_MESSAGE {
            return self.lose_track();
        }
        if is_cut || unread.is_empty() {
            *unread = BytesMut::new();
        }
    }

    fn end(&mut self, end: &End) {
        if end.was_quiet {
            self.exchanges.open.clear();
        } else {
            self.grammar.cut_off(&mut self.exchanges);
        }
        let (now, is_heard) = (self.exchanges.origin.at, end.is_heard && !self.protocol.is_multiplexed());
        let has_request = self.exchanges.open.iter().any(|exchange| exchange.role != Role::Greeting);
        let mut has_failed = self.refused_at.is_some() || self.greeting.as_ref().is_some_and(Verdict::has_failed);
        while let Some(exchange) = self.exchanges.open.front() {
            let is_greeting = exchange.role == Role::Greeting;
            let is_owed = exchange.heard_at.is_none() && exchange.role != Role::Delivery;
            let patience = if exchange.role == Role::Optional { STREAM_WORKS_AFTER } else { SHORTEST_TIMEOUT };
            let gave_up = exchange.role != Role::Blocking && !is_heard && now - exchange.origin.at >= patience;
            match end.cause.filter(|&cause| is_owed && (cause != Failure::Timeout || gave_up)) {
                _ if is_greeting && (has_request || has_failed || end.cause.is_none()) => {
                    _ = self.exchanges.open.pop_front()
                }
                cause => {
                    has_failed |= cause.is_some();
                    self.exchanges.close(0, cause.map_or(Answer::Unknown, |cause| Answer::of(Some(cause))));
                }
            }
        }
        if let Some(cause) = end.cause.filter(|_| end.is_turned_away && !has_failed && !has_request) {
            self.exchanges.turn_away(cause);
        }
    }

    /// Passes verdicts on, but for those that are only part of the connection's first attempt.
    fn settle(&mut self, out: &mut Vec<Notice>) {
        for notice in std::mem::take(&mut self.exchanges.notices) {
            let Notice::Judged(verdict) = notice else {
                out.push(notice);
                continue;
            };
            let is_greeting = verdict.exchange.role == Role::Greeting;
            let is_part_of_refusal = self.refused_at.is_some_and(|at| verdict.exchange.origin.at <= at);
            if is_part_of_refusal && !self.protocol.is_multiplexed() {
                continue;
            }
            match self.greeting.take_if(|held| held.has_failed()) {
                // The client has carried on past the error, and has been served.
                Some(_) if !is_greeting && verdict.answer == Answer::Success => out.push(Notice::Judged(verdict)),
                Some(held) if held.exchange.request == verdict.exchange.request => {
                    out.push(Notice::Judged(held));
                    self.note(verdict, out);
                }
                Some(held) if is_greeting => self.greeting = Some(held),
                Some(held) => out.push(Notice::Judged(held)),
                None => self.note(verdict, out),
            }
        }
    }

    fn note(&mut self, verdict: Verdict, out: &mut Vec<Notice>) {
        if verdict.exchange.role != Role::Greeting {
            self.greeting = None;
            return out.push(Notice::Judged(verdict));
        }
        if verdict.has_failed() {
            self.refused_at = Some(verdict.end);
        } else if verdict.answer == Answer::Success {
            // It may itself be what has been failing.
            out.push(Notice::Judged(verdict.clone()));
        }
        // Where a request is already out, the result is that one's to give.
        let is_overtaken = self.exchanges.open.iter().any(|exchange| exchange.role != Role::Greeting);
        self.greeting = (verdict.has_failed() || !is_overtaken).then_some(verdict);
    }

    fn release_greeting(&mut self, out: &mut Vec<Notice>) {
        if let Some(mut verdict) = self.greeting.take() {
            verdict.exchange.role = Role::Request;
            out.push(Notice::Judged(verdict));
        }
    }

    /// The end of a failure that has not been passed on yet.
    pub fn withheld_since(&self) -> Option<Time> {
        self.greeting.as_ref().filter(|held| held.has_failed()).map(|held| held.end)
    }

    /// Gives the verdicts that have waited long enough.
    pub fn tick(&mut self, now: Time, out: &mut Vec<Notice>) {
        let is_due = |held: &Verdict| match held.has_failed() {
            true => now - held.end >= BAD_GREETING_WAITS,
            false => now - held.end >= GOOD_GREETING_WAITS,
        };
        // However slow the first request is, the result is its to give.
        self.greeting
            .take_if(|held| !held.has_failed() && self.exchanges.open.iter().any(|it| it.role != Role::Greeting));
        if self.greeting.as_ref().is_some_and(is_due) {
            self.release_greeting(out);
        }
        let is_lossy = matches!(self.protocol.order, Order::Lossy | Order::Datagrams);
        while let Some(exchange) =
            self.exchanges.open.pop_front_if(|exchange| is_lossy && now - exchange.origin.at >= QUESTION_EXPIRES)
        {
            out.push(Notice::Judged(Verdict { exchange, answer: Answer::of(Some(Failure::Timeout)), end: now }));
        }
        for exchange in self.exchanges.open.iter_mut().filter(|exchange| !exchange.is_judged) {
            let began = exchange.heard_at.or((exchange.role == Role::Blocking).then_some(exchange.origin.at));
            if let Some(end) = began.filter(|&at| now - at >= STREAM_WORKS_AFTER) {
                out.push(Notice::Judged(Verdict { exchange: exchange.clone(), answer: Answer::Success, end }));
                exchange.is_judged = true;
            }
        }
    }
}

impl Verdict {
    pub fn has_failed(&self) -> bool {
        matches!(self.answer, Answer::Failure(..))
    }

    pub fn origin(&self) -> &Origin {
        &self.exchange.origin
    }
}
