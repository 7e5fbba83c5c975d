//! Redis, in which each command is an attempt.

use super::messages::{Dialect, Next};
use super::relayed::hash;
use crate::inject::request::{Protocol, Request};

const SCRIPT: &str = "return redis.error_reply('LOADING Redis is loading the dataset in memory')";
/// Commands that set up a connection or a transaction. A server that is loading answers most of them.
const CONTROL: [&str; 12] =
    ["HELLO", "AUTH", "SELECT", "CLIENT", "INFO", "COMMAND", "READONLY", "MULTI", "EXEC", "DISCARD", "UNWATCH", "QUIT"];
/// Of a line such as `$1234`, with its end.
const LONGEST_LINE: usize = 16;

pub struct Redis;

/// The number on a line that starts with `kind`, and what follows the line.
fn number(bytes: &[u8], kind: u8) -> Result<(usize, &[u8]), Next> {
    let short = if bytes.len() < LONGEST_LINE { Next::Incomplete } else { Next::Unknown };
    let end = bytes.iter().take(LONGEST_LINE).position(|&byte| byte == b'\n').ok_or(short)?;
    let digits = bytes[..end].strip_prefix(&[kind]).and_then(|digits| str::from_utf8(digits).ok());
    Ok((digits.and_then(|it| it.trim_end().parse().ok()).ok_or(Next::Unknown)?, &bytes[end + 1..]))
}

/// Its length and its name.
fn command(bytes: &[u8]) -> Result<(usize, &[u8]), Next> {
    let ((count, mut rest), mut name) = (number(bytes, b'*')?, None);
    for _ in 0..count {
        let (len, word) = number(rest, b'$')?;
        rest = word.get(len + 2..).ok_or(Next::Incomplete)?;
        name.get_or_insert(&word[..len]);
    }
    Ok((bytes.len() - rest.len(), name.unwrap_or_default()))
}

impl Dialect for Redis {
    fn next(&mut self, bytes: &[u8]) -> Next {
        command(bytes).map_or_else(std::convert::identity, |(len, name)| {
            let name = String::from_utf8_lossy(&name[..name.len().min(32)]).to_ascii_uppercase();
            let is_request = !CONTROL.contains(&name.as_str());
            let request =
                Request { operation: Some(name.into()), identity: hash(&bytes[..len]), ..Request::of(Protocol::Redis) };
            Next::Message(len, is_request.then_some(request))
        })
    }

    fn substitute(&mut self, _: &[u8]) -> Vec<u8> {
        format!("*3\r\n$4\r\nEVAL\r\n${}\r\n{SCRIPT}\r\n$1\r\n0\r\n", SCRIPT.len()).into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::super::messages::tests::operations;
    use super::*;

    #[test]
    fn each_command_of_a_pipeline_counts_but_for_the_greeting() {
        let sent =
            [b"*2\r\n$5\r\nhello\r\n$1\r\n3\r\n*2\r\n$3\r\nget\r\n$2\r\n\r\n\r\n", &Redis.substitute(&[])[..]].concat();
        assert_eq!(operations(&mut Redis, &sent), ["GET", "EVAL"]);
        assert_eq!(Redis.next(b"PING\r\n"), Next::Unknown);
    }
}
