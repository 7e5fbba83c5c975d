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
    /// The function's name. None without symbols.
    pub function: Option<String>,
    /// The source file, or an interpreter's script. None without debug information.
    pub file: Option<String>,
    /// The line in `file`, from one. None for a script, or where it is not known.
    pub line: Option<u32>,
    /// The text of that line, without its strings.
    pub source: Option<String>,
    /// The path of the executable or library. None where it is not known.
    pub binary: Option<String>,
    /// The binary's build id, in hex. None if it has none.
    pub build_id: Option<String>,
    /// The address within the binary, as its symbols would give it.
    pub offset: Option<u64>,
    /// It is the program's own code, and not a library's or the runtime's.
    pub own: bool,
}

/// The code that made an attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trace {
    /// The one frame to show for it. None if no frame will do.
    pub call_site: Option<Arc<Frame>>,
    /// Innermost first.
    pub stack: Arc<[Frame]>,
}

impl SiteId {
    /// False for zero, which stands for no site.
    pub fn is_known(self) -> bool {
        self.0 != 0
    }
}

impl Frame {
    /// `pay (shop.py:12)`, without the folder.
    pub fn short(&self) -> String {
        Self { file: self.file_name().map(str::to_owned), ..self.clone() }.to_string()
    }

    /// The frame that stands for a whole script, with no function or line.
    pub fn script(file: &str) -> Self {
        Self { file: Some(file.to_owned()), own: true, ..Self::default() }
    }

    /// Whether it names a file and no line, as one from [`Frame::script`] does.
    pub fn is_script(&self) -> bool {
        self.file.is_some() && self.line.is_none()
    }

    /// Its file, without the folder.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref()?.rsplit('/').next()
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
