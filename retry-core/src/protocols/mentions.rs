//! A request that tells of a failure, as a line for a log server does. It follows that failure at once, and so would pass
//! for a move to another replica.

use foldhash::HashMap;
use memchr::memmem;

use crate::model::{Attempt, Failure, Pid, Target};

const MOST_PROCESSES: usize = 4096;

/// Each process's last failure to connect.
#[derive(Default)]
pub(super) struct Mentions(HashMap<Pid, (Target, Failure)>);

impl Mentions {
    /// Takes an attempt, and says whether its body names the address or the error of the failure before it.
    pub fn is_of_last_failure(&mut self, attempt: &Attempt, body: &[u8]) -> bool {
        if let Some(failure) = attempt.failure.filter(|_| attempt.request.is_none()) {
            if self.0.len() >= MOST_PROCESSES {
                self.0.clear();
            }
            self.0.insert(attempt.pid, (attempt.target.clone(), failure));
        }
        let last = self.0.get(&attempt.pid).filter(|(target, _)| *target != attempt.target && !body.is_empty());
        last.is_some_and(|(target, failure)| {
            let body = body.to_ascii_lowercase();
            let names = [target.address.to_string(), failure.to_string(), description(*failure)];
            // A form spells a space as a plus, so of a description only the last word is looked for.
            let mut words = names.iter().filter_map(|name| name.trim_start_matches("unix:").rsplit(' ').next());
            words.any(|word| word.len() > 4 && memmem::find(&body, word.to_ascii_lowercase().as_bytes()).is_some())
        })
    }
}

fn description(failure: Failure) -> String {
    let Failure::Errno(number) = failure else { return String::new() };
    syscalls::Errno::new(number.into()).description().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Address, Time};

    #[test]
    fn a_body_may_name_the_address_or_the_error() {
        let at = |port, failure| {
            let target = Target { address: Address::Peer(([10, 0, 0, 1], port).into()), scope: None };
            Attempt::bare(Pid(7), target, Time(1), failure)
        };
        let mut mentions = Mentions::default();
        mentions.is_of_last_failure(&at(80, Some(Failure::Errno(111))), b"");
        let bodies = ["no way to 10.0.0.1:80", "msg=Connection+refused", "connect ECONNREFUSED", "order=7"];
        let told = bodies.map(|body| mentions.is_of_last_failure(&at(514, None), body.as_bytes()));
        assert_eq!(told, [true, true, true, false]);
    }
}
