//! Reads the notes that hooks send. `retry-hooks/README.md` gives their format. Any program can forge one.

use hashlink::LinkedHashMap;
use retry_core::model::{Context, Event, Exception, Frame, Pid, SiteId, Task, TestId, Thrown, Tid, Time};
use retry_ebpf::notes::{NO_ID, NoteEvent, letter};
use retry_symbols::stacks::interpreted;
use serde::Deserialize;
use zerocopy::FromBytes;

/// Each takes up to 4 KB.
const MOST_SITES: usize = 8192;
const LONGEST_NAME: usize = 300;

/// The sites that hooks have defined. Most are of healthy attempts, so their frames are read only once a failure names one.
#[derive(Default)]
pub struct Notes {
    sites: LinkedHashMap<SiteId, Box<[u8]>>,
}

/// A function, its file, its line, and in Java its jar.
#[derive(Deserialize)]
struct NotedFrame(Option<String>, Option<String>, Option<i64>, #[serde(default)] Option<String>);

#[derive(Deserialize)]
struct NotedException {
    r#type: String,
    fault: bool,
    frames: Vec<NotedFrame>,
}

fn frames(noted: Vec<NotedFrame>) -> Vec<Frame> {
    let frame = |NotedFrame(function, file, line, binary)| Frame {
        function: function.filter(|name| !name.is_empty()),
        file: file.filter(|path| !path.is_empty()),
        line: line.and_then(|line| line.try_into().ok()).filter(|&line| line > 0),
        binary,
        ..Frame::default()
    };
    noted.into_iter().map(frame).collect()
}

fn split_id(text: &[u8]) -> Option<(Option<u64>, &[u8])> {
    let (id, rest) = text.split_first_chunk().filter(|(id, _)| id.is_ascii())?;
    Some((Some(u64::from_le_bytes(*id)).filter(|&id| id != NO_ID), rest))
}

fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
}

impl Notes {
    /// None for a note that makes no sense.
    pub fn take(&mut self, record: &[u8], out: &mut Vec<Event>) -> Option<()> {
        let (event, text) = NoteEvent::read_from_prefix(record).ok()?;
        let (letter, text) = text.get(..event.len as usize)?.split_first()?;
        let (at, (id, rest)) = (Time(event.at), split_id(text)?);
        match *letter {
            letter::SITE => self.define(SiteId(id?), rest),
            letter::TEST => {
                let name: String = serde_json::from_slice(rest).ok()?;
                out.push(Event::Test { at, id: TestId(id?), name: Context::test_name(&name) });
            }
            letter::EXCEPTION => {
                let (test, rest) = split_id(rest)?;
                let noted: NotedException = serde_json::from_slice(rest).ok()?;
                let frames = frames(noted.frames);
                let thrown_at = interpreted::thrown_at(frames.clone()).map(Into::into);
                let exception = Exception::new(bounded(&noted.r#type).into(), noted.fault, thrown_at);
                let mut thrown = Thrown::new(at, Pid(event.pid), Tid(event.tid), exception);
                (thrown.task, thrown.test) = (id.map_or(Task::Thread, Task::Async), test.map(TestId));
                thrown.frames = frames.into();
                out.push(Event::Thrown(thrown));
            }
            _ => return None,
        }
        Some(())
    }

    fn define(&mut self, site: SiteId, frames: &[u8]) {
        self.sites.replace(site, frames.into());
        if self.sites.len() > MOST_SITES {
            self.sites.pop_front();
        }
    }

    /// None if no hook has defined it.
    pub fn frames(&self, site: SiteId) -> Option<Vec<Frame>> {
        serde_json::from_slice(self.sites.get(&site)?).ok().map(frames)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    fn take(notes: &mut Notes, text: &str) -> Option<Vec<Event>> {
        let (event, mut out) = (NoteEvent { len: text.len() as u32, ..NoteEvent::ZERO }, Vec::new());
        notes.take(&[event.as_bytes(), text.as_bytes()].concat(), &mut out).map(|()| out)
    }

    #[test]
    fn an_exception_is_told_at_the_programs_own_line() {
        let frames = r#"[["Thread.sleep","Thread.java",-2,"jdk"],["Shop.pay","Shop.java",41]]"#;
        let note = format!(r#"x0000000t00000000{{"type":"E","fault":true,"frames":{frames}}}"#);
        let [Event::Thrown(thrown)] = &take(&mut Notes::default(), &note).unwrap()[..] else { panic!() };
        assert_eq!(thrown.exception.thrown_at.as_ref().unwrap().to_string(), "Shop.pay (Shop.java:41)");
        assert!(matches!((thrown.task, thrown.test), (Task::Async(_), None)));
    }

    #[test]
    fn a_note_that_makes_no_sense_is_refused_and_the_oldest_site_is_forgotten() {
        let mut notes = Notes::default();
        for bad in ["", "s123", "s00000000[]", "t0000000aname", "x0000000000000000{}", "q0000000a", "s000000é[]"] {
            assert_eq!(take(&mut notes, bad), None, "{bad}");
        }
        (1..=MOST_SITES + 1).for_each(|id| _ = take(&mut notes, &format!(r#"s{id:08}[["f","a.js",1]]"#)).unwrap());
        let is_known = |id: &[u8; 8]| notes.frames(SiteId(u64::from_le_bytes(*id))).is_some();
        assert_eq!([b"00000001", b"00000002"].map(is_known), [false, true]);
    }
}
