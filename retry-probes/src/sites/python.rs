//! Unpacks the frames that the probes have copied out of CPython.

use retry_core::Frame;
use retry_ebpf::python::FrameHeader;
use zerocopy::FromBytes;

/// Innermost first.
pub fn frames(mut bytes: &[u8]) -> Vec<Frame> {
    let next = || {
        let (FrameHeader { line, lens, widths }, rest) = FrameHeader::read_from_prefix(bytes).ok()?;
        let [name_len, file_len] = lens.map(usize::from);
        let (name, file) = rest.get(..name_len + file_len)?.split_at(name_len);
        bytes = bytes.get((size_of::<FrameHeader>() + name_len + file_len).next_multiple_of(8)..)?;
        let (function, file) = (text(name, widths[0]), text(file, widths[1]));
        Some(Frame { function, line: file.as_ref().and(Some(line)), file, ..Frame::default() })
    };
    std::iter::from_fn(next).collect()
}

/// Python keeps each character of a string as a number of one width.
fn text(bytes: &[u8], width: u32) -> Option<String> {
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
    let character = |bytes| char::from_u32(number(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
    (matches!(width, 1 | 2 | 4) && !bytes.is_empty()).then(|| bytes.chunks(width as usize).map(character).collect())
}
