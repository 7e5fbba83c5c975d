//! Places in programs.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An observer must be ready to tell of a site again once it has told of this many others.
pub const REMEMBERED_SITES: usize = 4096;

/// Zero where it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId(pub u64);

/// Recordings hold lists of these, so a new field needs a new format.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The text of that line, without its strings.
    pub source: Option<String>,
    /// The executable or library, and the address that its symbols would give.
    pub binary: Option<String>,
    pub build_id: Option<String>,
    pub offset: Option<u64>,
    /// It is the program's own code, and not a library's or the runtime's.
    pub own: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trace {
    pub call_site: Option<Arc<Frame>>,
    /// Innermost first.
    pub stack: Arc<[Frame]>,
}

impl SiteId {
    pub fn is_known(self) -> bool {
        self.0 != 0
    }
}

impl Frame {
    pub fn script(file: &str) -> Self {
        Self { file: Some(file.to_owned()), own: true, ..Self::default() }
    }

    pub fn is_script(&self) -> bool {
        self.file.is_some() && self.line.is_none()
    }
}

/// `connect_db (src/db.c:41)`, or as much of that as is known.
impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = self.binary.as_deref().map_or("?", |path| path.rsplit('/').next().unwrap_or(path));
        let place = match (&self.file, self.line, self.offset) {
            (Some(file), Some(line), _) => format!("{file}:{line}"),
            (Some(file), None, _) => file.clone(),
            (None, _, Some(offset)) => format!("{binary}+{offset:#x}"),
            (None, _, None) => binary.to_owned(),
        };
        match (&self.function, &self.build_id) {
            (Some(function), _) if self.file.is_none() && self.binary.is_none() => out.write_str(function),
            (Some(function), _) => write!(out, "{function} ({place})"),
            (None, Some(build_id)) if self.file.is_none() => write!(out, "{place} (build id {build_id})"),
            (None, _) => out.write_str(&place),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_shows_as_much_as_is_known() {
        let text = |text: &str| Some(text.to_owned());
        let (named, stripped) = (
            Frame { function: text("f"), ..Frame::default() },
            Frame { binary: text("/bin/a"), build_id: text("77"), offset: Some(16), ..Frame::default() },
        );
        let frames = [
            named.clone(),
            Frame { file: text("a.c"), ..named.clone() },
            Frame { binary: text("/bin/a"), ..named },
            Frame { file: text("a.c"), ..stripped.clone() },
            stripped,
        ];
        assert_eq!(frames.map(|frame| frame.to_string()), ["f", "f (a.c)", "f (a)", "a.c", "a+0x10 (build id 77)"]);
        assert!(Frame::script("a.sh").own && !SiteId(0).is_known());
    }
}
