//! Whether an attempt asks what a loop has been asking.

use crate::model::{Attempt, Body, Request};

/// From the least sure to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// One of the two has no request to compare. A refused request is taken to be the actor's last, and its next.
    Assumed,
    BodyUnseen,
    Same,
}

impl Likeness {
    pub fn of(asked: Option<&Request>, attempt: &Attempt) -> Option<Self> {
        match (asked, &attempt.request) {
            (None, None) => Some(Self::Same),
            // A connection that merely opened says nothing of a request that failed.
            (Some(_), None) => attempt.failure.map(|_| Self::Assumed),
            (None, Some(_)) => Some(Self::Assumed),
            (Some(asked), Some(request)) if asked.head != request.head => None,
            (Some(asked), Some(request)) => match (asked.body, request.body) {
                (Body::Read { hash: a, .. }, Body::Read { hash: b, .. }) => (a == b).then_some(Self::Same),
                (a @ Body::Hashed { .. }, b @ Body::Hashed { .. }) => (a == b).then_some(Self::Same),
                (a, b) => (length(a) == length(b)).then_some(Self::BodyUnseen),
            },
        }
    }
}

/// Keeps whichever request says more.
pub(super) fn refine(asked: &mut Option<Request>, attempt: &Attempt) {
    if attempt.request.is_some() && asked.as_ref().is_none_or(|asked| matches!(asked.body, Body::Unseen { .. })) {
        asked.clone_from(&attempt.request);
    }
}

/// The key that the request would have if its body had not been seen.
pub(super) fn key_unseen(request: &Request) -> Option<u64> {
    let length = length(request.body);
    let may_go_unseen = matches!(request.body, Body::Hashed { .. } | Body::Read { length: 1.., .. });
    may_go_unseen.then(|| request.head.rotate_left(1) ^ length)
}

fn length(body: Body) -> u64 {
    let (Body::Read { length, .. } | Body::Hashed { length, .. } | Body::Unseen { length }) = body;
    length
}

#[cfg(test)]
mod tests {
    use super::Likeness::*;
    use super::*;
    use crate::model::{Address, Pid, Target, Time};

    fn request(head: u64, body: Body) -> Request {
        Request { operation: "PUT /".into(), head, body }
    }

    fn asking(request: &Request) -> Attempt {
        let target = Target { address: Address::Descriptor(3), scope: None };
        Attempt { request: Some(request.clone()), ..Attempt::bare(Pid(1), target, Time(0), None) }
    }

    #[test]
    fn bodies_are_compared_as_far_as_both_were_seen() {
        let (hashed, unseen) = (|hash| Body::Hashed { length: 7, hash }, |length| Body::Unseen { length });
        let first = request(3, hashed(1));
        let others = [(3, hashed(1)), (3, hashed(2)), (4, hashed(1)), (3, unseen(7)), (3, unseen(8))];
        let found = others.map(|(head, body)| Likeness::of(Some(&first), &asking(&request(head, body))));
        assert_eq!(found, [Some(Same), None, None, Some(BodyUnseen), None]);
        assert_eq!(key_unseen(&first), Some(request(3, unseen(7)).key()));
        assert_eq!(key_unseen(&request(3, Body::Read { length: 0, hash: 0 })), None);

        let mut asked = Some(request(3, unseen(7)));
        [&first, &request(3, unseen(7))].into_iter().for_each(|next| refine(&mut asked, &asking(next)));
        assert_eq!(asked, Some(first));
    }
}
