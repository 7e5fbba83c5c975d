//! MongoDB. A request is a command without its session's details, or a whole login. A failure is a reply with `ok: 0`,
//! a write error or a write concern error, and only its code is kept. A monitor's later `hello`s are no attempts.

use bytes::Buf;

use super::definition::{Definition, Order};
use super::exchanges::{Answer, Exchanges, Origin, Role, request_of};
use super::{Fingerprinter, Grammar, Message, Side};
use crate::model::Class::{Fault, Late, Permanent, Rejected, Shed};
use crate::model::{Body, Request, Span};

const REPLY: u32 = 1;
const QUERY: u32 = 2004;
const MESSAGE: u32 = 2013;
const HAS_CHECKSUM: u32 = 1;
const WANTS_NO_REPLY: u32 = 2;
const UNKNOWN_ERROR: i32 = 8;
const DOCUMENT: u8 = 3;
const ARRAY: u8 = 4;
const DATE: u8 = 9;
const DEEPEST: u32 = 8;
const LONGEST_COMMAND: usize = 40;
const HELLOS: [&str; 3] = ["hello", "isMaster", "ismaster"];
const LOGINS: [&str; 3] = ["saslStart", "saslContinue", "authenticate"];
/// What a driver adds to a command, and may change for its retry.
const OF_SESSION: [&[u8]; 7] =
    [b"lsid", b"txnNumber", b"$clusterTime", b"$readPreference", b"readConcern", b"maxTimeMS", b"startTransaction"];
/// A first command that comes later than this is not part of the attempt that connected.
const HANDSHAKE_LASTS: Span = Span::seconds(1);

/// The faults and time-outs are those that the drivers' specifications retry.
pub(super) static DEFINITION: Definition = Definition {
    name: "mongodb",
    number: 11,
    order: Order::ById,
    grammar: |fingerprinter| Box::new(Mongodb { fingerprinter, opening: None }),
    errors: &[
        (1, "InternalError", Fault),
        (2, "BadValue", Permanent),
        (6, "HostUnreachable", Fault),
        (7, "HostNotFound", Fault),
        (UNKNOWN_ERROR, "UnknownError", Rejected),
        (9, "FailedToParse", Permanent),
        (11, "UserNotFound", Permanent),
        (13, "Unauthorized", Permanent),
        (14, "TypeMismatch", Permanent),
        (18, "AuthenticationFailed", Permanent),
        (20, "IllegalOperation", Permanent),
        (24, "LockTimeout", Late),
        (26, "NamespaceNotFound", Rejected),
        (43, "CursorNotFound", Rejected),
        (48, "NamespaceExists", Rejected),
        (50, "MaxTimeMSExpired", Late),
        (59, "CommandNotFound", Permanent),
        (63, "StaleShardVersion", Fault),
        (64, "WriteConcernFailed", Late),
        (66, "ImmutableField", Permanent),
        (89, "NetworkTimeout", Late),
        (91, "ShutdownInProgress", Fault),
        (100, "UnsatisfiableWriteConcern", Permanent),
        (112, "WriteConflict", Fault),
        (121, "DocumentValidationFailure", Permanent),
        (133, "FailedToSatisfyReadPreference", Fault),
        (134, "ReadConcernMajorityNotAvailableYet", Fault),
        (189, "PrimarySteppedDown", Fault),
        (246, "SnapshotUnavailable", Fault),
        (251, "NoSuchTransaction", Fault),
        (262, "ExceededTimeLimit", Late),
        (286, "ChangeStreamHistoryLost", Permanent),
        (334, "MechanismUnavailable", Permanent),
        (365, "TemporarilyUnavailable", Shed),
        (462, "IngressRequestRateLimitExceeded", Shed),
        (9001, "SocketException", Fault),
        (10107, "NotWritablePrimary", Fault),
        (10334, "BSONObjectTooLarge", Permanent),
        (11000, "DuplicateKey", Rejected),
        (11600, "InterruptedAtShutdown", Fault),
        (11601, "Interrupted", Rejected),
        (11602, "InterruptedDueToReplStateChange", Fault),
        (13388, "StaleConfig", Fault),
        (13435, "NotPrimaryNoSecondaryOk", Fault),
        (13436, "NotPrimaryOrSecondary", Fault),
    ],
};

struct Mongodb {
    fingerprinter: Fingerprinter,
    /// How the connection began, until its first command. The probes cannot tell a login from a command.
    opening: Option<Origin>,
}

/// A member of a BSON document.
#[derive(Clone, Copy)]
struct Element<'a> {
    kind: u8,
    name: &'a [u8],
    value: &'a [u8],
}

/// The document may stop anywhere, and so may its last value.
fn elements(document: &[u8]) -> impl Iterator<Item = Element<'_>> {
    let mut rest = document.get(4..).unwrap_or_default();
    std::iter::from_fn(move || {
        let kind = rest.try_get_u8().ok().filter(|&kind| kind != 0)?;
        let name = rest.split_off(..memchr::memchr(0, rest)?)?;
        rest.advance(1);
        let stated = || Some(u32::from_le_bytes(*rest.first_chunk()?) as usize);
        let len = match kind {
            0x06 | 0x0a | 0x7f | 0xff => 0,
            0x08 => 1,
            0x10 => 4,
            0x01 | DATE | 0x11 | 0x12 => 8,
            0x07 => 12,
            0x13 => 16,
            DOCUMENT | ARRAY | 0x0f => stated()?,
            0x02 | 0x0d | 0x0e => stated()? + 4,
            0x05 => stated()? + 5,
            0x0b => memchr::memchr_iter(0, rest).nth(1)? + 1,
            _ => return None,
        };
        Some(Element { kind, name, value: rest.split_off(..len.min(rest.len()))? })
    })
}

fn find<'a>(document: &'a [u8], name: &str) -> Option<Element<'a>> {
    elements(document).find(|element| element.name == name.as_bytes())
}

impl Element<'_> {
    fn number(mut self) -> Option<i64> {
        match self.kind {
            0x01 => self.value.try_get_f64_le().ok().map(|number| number as i64),
            0x08 => self.value.first().map(|&flag| flag.into()),
            0x10 => self.value.try_get_i32_le().ok().map(i64::from),
            DATE | 0x12 => self.value.try_get_i64_le().ok(),
            _ => None,
        }
    }
}

/// A message's command or reply, and the documents that are sent beside it.
fn documents(mut sections: &[u8]) -> (&[u8], Vec<&[u8]>) {
    let (mut main, mut others) = (&[][..], Vec::new());
    let stated = |bytes: &[u8]| Some((u32::from_le_bytes(*bytes.first_chunk()?) as usize).clamp(4, bytes.len()));
    while let Ok(kind) = sections.try_get_u8()
        && let Some(section) = stated(sections).and_then(|len| sections.split_off(..len))
    {
        if kind == 0 {
            main = section;
            continue;
        }
        let mut rest = &section[memchr::memchr(0, &section[4..]).map_or(section.len(), |end| end + 5)..];
        others.extend(std::iter::from_fn(|| rest.split_off(..stated(rest)?)));
    }
    (main, others)
}

/// Adds the parts of a document that are the same in each attempt.
fn lasting<'a>(document: &'a [u8], depth: u32, fingerprinter: &Fingerprinter, parts: &mut Vec<&'a [u8]>) {
    for element in elements(document).filter(|it| depth > 0 || !OF_SESSION.contains(&it.name)) {
        parts.push(element.name);
        match element.kind {
            DOCUMENT | ARRAY if depth < DEEPEST => lasting(element.value, depth + 1, fingerprinter, parts),
            DATE if element.number().is_some_and(|ms| fingerprinter.is_now(ms as f64 / 1000.0)) => {}
            _ => parts.push(element.value),
        }
    }
}

fn error_of(reply: &[u8]) -> Option<i32> {
    let of_write = find(reply, "writeErrors").and_then(|errors| elements(errors.value).next());
    let is_refused = find(reply, "ok").and_then(Element::number) == Some(0);
    let error = of_write.or_else(|| find(reply, "writeConcernError")).map(|it| it.value);
    let error = is_refused.then_some(reply).or(error)?;
    Some(find(error, "code").and_then(Element::number).map_or(UNKNOWN_ERROR, |code| code as i32))
}

impl Mongodb {
    fn command(&mut self, id: u64, flags: u32, sections: &[u8], len: Option<usize>, exchanges: &mut Exchanges) {
        let (command, others) = documents(sections);
        let is_name = |name: &&str| name.len() <= LONGEST_COMMAND && name.bytes().all(|it| it.is_ascii_alphanumeric());
        let first = elements(command).next();
        let name = first.and_then(|it| str::from_utf8(it.name).ok()).filter(is_name).unwrap_or("command");
        let is_login = LOGINS.contains(&name);
        if let Some(first) = self.opening.as_ref().filter(|it| exchanges.origin.at - it.at < HANDSHAKE_LASTS) {
            exchanges.origin = Origin { at: exchanges.origin.at, is_first: true, ..first.clone() };
        }
        if HELLOS.contains(&name) {
            return self.hello(id, exchanges);
        }
        if is_login {
            match exchanges.open.iter_mut().find(|it| it.role == Role::Greeting && it.request.is_some()) {
                Some(login) => login.id = id,
                None => _ = exchanges.begin(id, Some(request_of(&self.fingerprinter, "login", &[])), Role::Greeting),
            }
            return;
        }
        self.opening = None;
        let (fingerprinter, mut parts) = (self.fingerprinter.at(exchanges.origin.at), Vec::new());
        lasting(command, 0, &fingerprinter, &mut parts);
        others.iter().for_each(|document| lasting(document, 1, &fingerprinter, &mut parts));
        let request = Request {
            operation: name.into(),
            head: fingerprinter.hash([name.as_bytes(), first.map_or(&[], |it| it.value)]),
            body: match len {
                Some(length) => Body::Unseen { length: length as u64 },
                None => Body::Read { length: 0, hash: fingerprinter.hash(parts) },
            },
        };
        if flags & WANTS_NO_REPLY != 0 {
            return exchanges.settle(Some(request), Answer::Unknown);
        }
        // A cursor may wait for new documents.
        exchanges.begin(id, Some(request), if name == "getMore" { Role::Blocking } else { Role::Request });
    }

    fn hello(&mut self, id: u64, exchanges: &mut Exchanges) {
        if let Some(greeting) = exchanges.open.iter_mut().find(|it| it.role == Role::Greeting && it.id == u64::MAX) {
            greeting.id = id;
        }
    }

    fn take(&mut self, Message { side, bytes, is_whole }: Message, exchanges: &mut Exchanges) -> Option<()> {
        let mut rest = bytes;
        let [len, id, answered, operation, flags] = [(); 5].map(|()| rest.try_get_u32_le().ok());
        if operation? == MESSAGE && flags? & HAS_CHECKSUM != 0 && is_whole {
            rest = &rest[..rest.len().checked_sub(4)?];
        }
        let reply = match (side, operation?) {
            (Side::Client, MESSAGE) => {
                let cut_from = (!is_whole).then_some(len? as usize);
                self.command(id?.into(), flags?, rest, cut_from, exchanges);
                return None;
            }
            // Nothing but the first `hello` is still sent so.
            (Side::Client, QUERY) => {
                self.hello(id?.into(), exchanges);
                return None;
            }
            (Side::Peer, MESSAGE) => documents(rest).0,
            (Side::Peer, REPLY) => rest.get(16..)?,
            _ => return None,
        };
        let failure = error_of(reply).map(|code| DEFINITION.failure(code));
        let is_unfinished = failure.is_none() && find(reply, "done").and_then(Element::number) == Some(0);
        let place = exchanges.find(answered?.into())?;
        if !is_unfinished || exchanges.open[place].role != Role::Greeting {
            exchanges.close(place, Answer::of(failure));
        }
        None
    }
}

impl Grammar for Mongodb {
    fn frame(&self, _: Side, bytes: &[u8]) -> Option<usize> {
        Some((u32::from_le_bytes(*bytes.first_chunk()?) as usize).max(16))
    }

    fn read(&mut self, message: Message, exchanges: &mut Exchanges) {
        self.take(message, exchanges);
    }

    /// The first `hello` gives this greeting its id.
    fn begin(&mut self, exchanges: &mut Exchanges) {
        self.opening = Some(exchanges.origin.clone());
        exchanges.begin(u64::MAX, None, Role::Greeting);
    }
}
