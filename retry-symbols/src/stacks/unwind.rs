//! Walks a copy of a stack by `.eh_frame`, and by frame pointers where code has none of that.

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder, UnwinderNative,
};

use super::Loaded;
use super::question::Stack;

const DEEPEST: usize = 256;

pub fn returns(sample: &Stack, loaded: &[Loaded]) -> Vec<u64> {
    let &Stack::Raw { instruction, stack, frame, link, base, ref bytes } = sample else { return Vec::new() };
    let mut unwinder = UnwinderNative::<&[u8], MayAllocateDuringUnwind>::new();
    loaded.iter().filter_map(tables).for_each(|module| unwinder.add_module(module));
    let registers = UnwindRegsNative::new(if cfg!(target_arch = "aarch64") { link } else { instruction }, stack, frame);
    let mut read = |address: u64| {
        let word = usize::try_from(address.wrapping_sub(base)).ok().and_then(|at| bytes.get(at..)?.first_chunk());
        word.map(|&word| u64::from_ne_bytes(word)).ok_or(())
    };
    let mut cache = CacheNative::new();
    let mut frames = unwinder.iter_frames(instruction, registers, &mut cache, &mut read);
    let mut addresses: Vec<_> =
        std::iter::from_fn(|| frames.next().ok()?).map(|it| it.address()).take(DEEPEST).collect();
    // Beyond a file that could not be read, the next frame would be a guess.
    let is_unread =
        |address: &u64| loaded.iter().any(|it| it.module.is_none() && (it.code.start..it.code.end).contains(address));
    addresses.truncate(addresses.iter().position(is_unread).map_or(DEEPEST, |place| place + 1));
    addresses.split_off(addresses.len().min(1))
}

fn tables(Loaded { code, module }: &Loaded) -> Option<framehop::Module<&'static [u8]>> {
    let module = module.as_ref()?;
    let shift = module.shift(code.offset..code.offset.checked_add(code.end.checked_sub(code.start)?)?)?;
    let [(eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr), (text_svma, _), (got_svma, _)] =
        [".eh_frame", ".eh_frame_hdr", ".text", ".got"].map(|name| module.section(name).unzip());
    let sections = ExplicitModuleSectionInfo {
        base_svma: code.offset.wrapping_add(shift),
        text_svma,
        got_svma,
        eh_frame_svma,
        eh_frame,
        eh_frame_hdr_svma,
        eh_frame_hdr,
        ..Default::default()
    };
    Some(framehop::Module::new(String::new(), code.start..code.end, code.start, sections))
}
