//! Where a C or Rust function can be probed as it begins and as it returns, with no uretprobe.

use gimli::{BaseAddresses, EhFrame, NativeEndian, UnwindSection};
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};

use super::{Binary, Function, LONGEST_FUNCTION};

/// A function and those that it hands over to by a jump.
const MOST_FUNCTIONS: usize = 8;
const LONGEST_PROLOGUE: usize = 8;
/// Its place in a thread's own storage.
const CANARY: u64 = 0x28;

/// Offsets in the file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ends {
    /// A place that each call passes once, with its first two and its fourth argument still in their registers.
    pub entry: u64,
    /// How far the stack has grown by then, in bytes.
    pub depth: u16,
    /// For each way of returning, a place where the result is in its register, and how far the stack has grown there.
    pub returns: Vec<(u64, u16)>,
}

impl Binary<'_> {
    /// None if its instructions cannot all be read.
    pub fn ends(&self, function: &Function) -> Option<Ends> {
        let (mut all, mut functions, mut done) = (None::<Ends>, vec![(function.address, function.size)], 0);
        while let Some(&(address, size)) = functions.get(done).filter(|_| done < MOST_FUNCTIONS) {
            let offset = self.offset(address).filter(|_| size <= LONGEST_FUNCTION)?;
            let code = object::ReadRef::read_bytes_at(self.elf.data(), offset, size).ok()?;
            let (ends, jumps) = if cfg!(target_arch = "aarch64") { arm(code, offset) } else { x86(code, offset)? };
            match &mut all {
                Some(all) => all.returns.extend(ends.returns),
                None => all = Some(ends),
            }
            for target in jumps.into_iter().filter(|target| !(offset..offset + size).contains(target)) {
                let target = target.wrapping_sub(offset).wrapping_add(address);
                if functions.len() < MOST_FUNCTIONS && functions.iter().all(|known| known.0 != target) {
                    functions.extend(self.size_at(target).map(|size| (target, size)));
                }
            }
            done += 1;
        }
        all
    }

    /// The size of the function that starts here. A stripped library still has its tables for unwinding.
    fn size_at(&self, address: u64) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame(self.elf.section_by_name(".eh_frame")?.address());
        let frames = EhFrame::new(self.section(".eh_frame")?, NativeEndian);
        let found = frames.fde_for_address(&bases, address, EhFrame::cie_from_offset).ok()?;
        (found.initial_address() == address).then(|| found.len())
    }
}

/// With the targets of its jumps.
fn x86(code: &[u8], offset: u64) -> Option<(Ends, Vec<u64>)> {
    let all: Vec<_> = Decoder::with_ip(64, code, offset, DecoderOptions::NONE).into_iter().collect();
    if all.is_empty() || all.iter().any(Instruction::is_invalid) {
        return None;
    }
    let is_passed_once =
        |&(entry, _): &(u64, u16)| !all.iter().any(|it| (offset + 1..=entry).contains(&it.near_branch_target()));
    let (entry, depth) = emulated_entry(&all).filter(is_passed_once).unwrap_or((offset, 0));
    let returns = all.iter().enumerate().filter(|(_, it)| it.code() == Code::Retnq);
    let returns = returns.map(|(at, it)| emulated_return(&all, at).unwrap_or((it.ip(), 0))).collect();
    let jumps = all.iter().filter(|it| it.mnemonic() == Mnemonic::Jmp && it.op0_kind() == OpKind::NearBranch64);
    Some((Ends { entry, depth, returns }, jumps.map(Instruction::near_branch_target).collect()))
}

/// The kernel emulates a push, a call or a jump that it has put a breakpoint on. Any other instruction it has to step, which
/// costs five times as much.
fn emulated_entry(all: &[Instruction]) -> Option<(u64, u16)> {
    use Register::{EAX, EDX, R8, R8D, RAX, RDX, RSP};
    let mut depth = 0_u16;
    for it in all.iter().take(LONGEST_PROLOGUE) {
        let spares_arguments =
            it.op0_kind() == OpKind::Memory || matches!(it.op0_register(), RAX | EAX | RDX | EDX | R8 | R8D);
        match it.mnemonic() {
            _ if it.code() == Code::Push_r64 || it.op0_kind() == OpKind::NearBranch64 => return Some((it.ip(), depth)),
            Mnemonic::Sub if it.op0_register() == RSP => {
                depth = depth.checked_add(it.try_immediate(1).ok()?.try_into().ok()?)?
            }
            Mnemonic::Endbr64 | Mnemonic::Cmp | Mnemonic::Test => {}
            Mnemonic::Mov | Mnemonic::Movsxd | Mnemonic::Xor if spares_arguments => {}
            _ => return None,
        }
    }
    None
}

/// A return has to be stepped. But where the function checks its stack canary, the jump that follows that check is
/// emulated, and is taken only to abort.
fn emulated_return(all: &[Instruction], returns_at: usize) -> Option<(u64, u16)> {
    const RESULT: [Register; 5] = [Register::RAX, Register::EAX, Register::AX, Register::AH, Register::AL];
    let freed = |it: &Instruction| match it.mnemonic() {
        Mnemonic::Pop if !RESULT.contains(&it.op0_register()) => Some(8),
        Mnemonic::Xor if it.op0_kind() == OpKind::Register && !RESULT.contains(&it.op0_register()) => Some(0),
        Mnemonic::Add if it.op0_register() == Register::RSP => u16::try_from(it.try_immediate(1).ok()?).ok(),
        _ => None,
    };
    let epilogue: Vec<_> = all[..returns_at].iter().rev().map_while(freed).collect();
    let [check, jump] = all[..returns_at - epilogue.len()].last_chunk()?;
    let is_canary = check.segment_prefix() == Register::FS && check.memory_displacement64() == CANARY;
    let is_bypassed = all.iter().any(|it| (jump.ip()..=all[returns_at].ip()).contains(&it.near_branch_target()));
    let depth = epilogue.into_iter().try_fold(0, u16::checked_add)?;
    (is_canary && jump.mnemonic() == Mnemonic::Jne && !is_bypassed).then_some((jump.ip(), depth))
}

fn arm(code: &[u8], offset: u64) -> (Ends, Vec<u64>) {
    // `ret`, and the two that authenticate the return address.
    const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
    let all = || (offset..).step_by(4).zip(code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    let returns = all().filter(|(_, word)| RETURNS.contains(word)).map(|(place, _)| (place, 0)).collect();
    let jumps = all().filter(|(_, word)| word >> 26 == 0b101);
    let targets = jumps.map(|(place, word)| place.wrapping_add_signed(((word << 6) as i32 >> 4).into()));
    (Ends { entry: offset, depth: 0, returns }, targets.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_is_the_first_emulated_instruction_that_leaves_the_arguments_alone() {
        let entry = |code: &[&[u8]]| x86(&code.concat(), 100).map(|(ends, _)| (ends.entry, ends.depth));
        let (grow, call, ret): (&[u8], &[u8], &[u8]) = (&[0x48, 0x83, 0xec, 0x18], &[0xe8, 0, 1, 0, 0], &[0xc3]);
        assert_eq!(entry(&[&[0xf3, 0x0f, 0x1e, 0xfa], &[0x55], ret]), Some((104, 0)), "endbr64; push rbp");
        assert_eq!(entry(&[grow, call, ret]), Some((104, 0x18)));
        assert_eq!(entry(&[grow, &[0x31, 0xf6], call, ret]), Some((100, 0)), "xor esi, esi");
        assert_eq!(entry(&[grow, call, &[0x75, 0xf9], ret]), Some((100, 0)), "a loop comes back to the call");
        assert_eq!(entry(&[&call[..3]]), None);
    }

    #[test]
    fn a_return_is_probed_at_the_check_of_the_canary_if_nothing_else_leads_to_it() {
        let returns = |code: &[&[u8]]| x86(&code.concat(), 100).unwrap().0.returns;
        // sub rdx, fs:[0x28]; jne +0x20; add rsp, 0x18; pop rbx; ret
        let (check, jump): (&[u8], &[u8]) = (&[0x64, 0x48, 0x2b, 0x14, 0x25, 0x28, 0, 0, 0], &[0x75, 0x20]);
        let (epilogue, ret): (&[u8], &[u8]) = (&[0x48, 0x83, 0xc4, 0x18, 0x5b], &[0xc3]);
        assert_eq!(returns(&[check, jump, epilogue, ret]), [(109, 0x20)]);
        assert_eq!(returns(&[check, jump, epilogue, &[0x31, 0xd2], ret]), [(109, 0x20)], "xor edx, edx");
        assert_eq!(returns(&[check, jump, epilogue, &[0x31, 0xc0], ret]), [(118, 0)], "xor eax, eax");
        assert_eq!(returns(&[&[0x85, 0xc0], jump, epilogue, ret]), [(109, 0)], "test eax, eax");
        assert_eq!(returns(&[check, jump, epilogue, &[0x89, 0xd8], ret]), [(118, 0)], "mov eax, ebx");
        assert_eq!(returns(&[check, jump, epilogue, ret, &[0xeb, 0xf8]]), [(116, 0)], "a jump to the epilogue");
    }

    #[test]
    fn jumps_are_told_with_the_returns() {
        let (ends, jumps) = x86(&[0x74, 0x01, 0xc3, 0xe9, 0x10, 0, 0, 0], 100).unwrap();
        assert_eq!((ends.returns, jumps), (vec![(102, 0)], vec![124]));
        // ret; b -8
        let (ends, jumps) = arm([0xd65f_03c0_u32, 0x17ff_fffe].map(u32::to_le_bytes).as_flattened(), 100);
        assert_eq!((ends.returns, jumps), (vec![(100, 0)], vec![96]));
    }
}
