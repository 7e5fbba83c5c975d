//! What names suggest. They are evidence for what the control flow shows, and never enough by themselves.

const RETRY: &str = "retry retries retrying retried retrier retryer retriable retryable attempt attempts tries backoff \
    reconnect reconnects reconnecting reconnection redial resend retransmit reattempt";
const FAILURE: &str = "err error errors errno exc exception exceptions fail failed failure failures fails throwable refused unavailable timedout";
const WAITS: &str = "sleep usleep nanosleep msleep delay pause backoff wait park snooze cooldown";
const TIMERS: &str = "settimeout setimmediate afterfunc call_later calllater call_at timer schedule newtimeout \
    postdelayed add_timeout nexttick";
/// Errors that only say "not now", "not this" or "not so small", and those of optimistic updates.
const BENIGN: &str = "eintr eagain wouldblock interrupt sigint resumable wantread wantwrite blockingio authagain \
    einprogress canceled cancelled unicode erange e2big buferror wakeup lagged watcherror badversion optimistic concurrentmodification \
    stopiteration stopasynciteration keyerror indexerror numberformat attributeerror importerror";
/// The same, if they end the name of a type or a constant.
const BENIGN_ENDINGS: &str = "eof empty pending notready";
const ATOMIC: &str = "compareandset compareandswap compare_and_swap compare_exchange cmpxchg";
/// Calls that only ask how things stand.
const ASKS: &str =
    "is has get exists check status state ready poll stat find contains count size len length all any succeeded failed";
const REPORTS: &str = "log logger logging console print println printf eprintln fprintf debug info warn warning trace \
    perror fmt format errorf sprintf tracing syslog metrics stderr stdout";
/// Calls that neither do the work nor can wait or give up.
const INERT: &str = "len str int float min max range isinstance type repr getattr hasattr append close free release rollback unlock lock \
    clone into err ok some box new error getmessage tostring to_string string strerror now time nanotime currenttimemillis \
    random pow is as has errors unwrap drop inc increment strip lower upper trim join split";
const EXITS: &str = "panic exit _exit abort die bail unreachable fatal fatalf fatalln";

pub fn identifiers(text: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    text.split(|it: char| !(it.is_alphanumeric() || it == '_')).filter(|it| !it.is_empty())
}

/// `maxRetries` and `MAX_RETRIES` both have two.
pub fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphabetic()).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let bytes = rest.as_bytes();
            let starts = |at: &usize| {
                let is_after_lower = bytes[at - 1].is_ascii_lowercase();
                bytes[*at].is_ascii_uppercase()
                    && (is_after_lower || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase))
            };
            let part;
            (part, rest) = rest.split_at((1..bytes.len()).find(starts).unwrap_or(bytes.len()));
            Some(part).filter(|it| !it.is_empty())
        })
    })
}

/// Whether `list`, which has spaces between its words, has this one.
pub fn is_in(word: &str, list: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

pub fn has_part(text: &str, list: &str) -> bool {
    parts(text).any(|part| is_in(part, list))
}

pub fn shares_identifier(text: &str, other: &str) -> bool {
    identifiers(text).any(|it| !is_in(it, "self this") && identifiers(other).any(|other| other == it))
}

pub fn tells_of_retries(text: &str) -> bool {
    let may_start = |part: &&str| matches!(part.as_bytes()[0] | 0x20, b'r' | b'a' | b't' | b'b');
    parts(text).filter(may_start).any(|part| is_in(part, RETRY))
}

pub fn tells_of_failure(text: &str) -> bool {
    has_part(text, FAILURE)
}

pub fn is_benign(text: &str) -> bool {
    identifiers(text).any(|word| {
        let plain = word.to_ascii_lowercase().replace('_', "");
        let ends = |end| plain.trim_end_matches("error").trim_end_matches("exception").ends_with(end);
        let is_constant = word.starts_with(char::is_uppercase) && !plain.starts_with("is");
        BENIGN.split_whitespace().any(|it| plain.contains(it))
            || (is_constant && (word == "Full" || BENIGN_ENDINGS.split(' ').any(ends)))
    })
}

/// As in `on("close")` and `onclose`.
pub fn is_failure_event(name: &str) -> bool {
    is_in(name, "error close disconnect end timeout")
}

pub fn is_timer(name: &str) -> bool {
    is_in(name, TIMERS) || name.starts_with("setTimeout")
}

pub fn is_wait(name: &str) -> bool {
    is_timer(name) || has_part(name, WAITS) || is_in(name, "newtimer tick after")
}

/// It may wait for something to happen.
pub fn may_block(name: &str) -> bool {
    has_part(name, "poll select accept recv receive take acquire")
}

fn is_report(callee: &str, name: &str) -> bool {
    has_part(callee, REPORTS)
        || (has_part(name, "error msg exception") && !has_part(name, "handle process on check raise throw"))
}

pub fn is_inert(callee: &str, name: &str) -> bool {
    is_report(callee, name) || is_in(name, INERT) || parts(name).next() == Some("is")
}

/// Such a call passes an interrupt on, and has no say in other failures.
pub fn is_for_interrupts(name: &str) -> bool {
    has_part(name, "interrupt interrupted")
}

pub fn is_exit(name: &str) -> bool {
    is_in(name, EXITS) || name.ends_with("_die") || name.starts_with("fatal_")
}

pub fn is_atomic(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name == "cas" || ATOMIC.split(' ').any(|word| name.contains(word))
}

pub fn is_question(name: &str) -> bool {
    parts(name).next().is_none_or(|verb| is_in(verb, ASKS))
}

pub fn asks_a_person(name: &str) -> bool {
    // `getKey` is a map's.
    name == "getkey"
        || is_in(name, "input raw_input getpass getch getwch get_wch")
        || has_part(name, "prompt passphrase")
        || name.starts_with("ask_")
}

pub fn connects(text: &str) -> bool {
    has_part(text, "connect reconnect dial redial")
}

pub fn tells_of_running(text: &str) -> bool {
    has_part(text, "started running stopped stopping shutdown disposed destroyed")
}

pub fn tells_of_pace(text: &str) -> bool {
    has_part(text, "delay backoff interval ticker timer limiter throttle ms")
}

/// With `<` or `>`, and not with an arrow.
pub fn is_comparison(text: &str) -> bool {
    ["<-", "->", "=>", "::<"].iter().fold(text.to_owned(), |text, arrow| text.replace(arrow, "")).contains(['<', '>'])
}

pub fn tells_the_time(text: &str) -> bool {
    has_part(text, "deadline elapsed now monotonic since remaining expired expires expiry time millis timeout timer")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_taken_apart_in_any_style() {
        assert_eq!(
            parts("self._maxHTTPRetries + MAX_TRIES2").collect::<Vec<_>>(),
            ["self", "max", "HTTP", "Retries", "MAX", "TRIES"]
        );
        assert!(tells_of_retries("numRetries") && !tells_of_retries("retrieve(entries)"));
    }
}
