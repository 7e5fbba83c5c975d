//! Where a function may be probed. A breakpoint in the middle of an instruction would crash the program, so a function
//! that does not decode from end to end is left alone.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, Register};

/// The check of the stack's bound ends within this many instructions.
const LONGEST_PROLOGUE: usize = 6;

/// Offsets in the file.
#[derive(Debug, PartialEq, Eq)]
pub struct Instructions {
    /// Past Go's check of its stack. A Go function whose stack has to grow runs its first instruction twice.
    pub body: Option<u64>,
    /// Each return instruction.
    pub returns: Vec<u64>,
}

impl Instructions {
    pub(super) fn read(code: &[u8], offset: u64) -> Option<Self> {
        if cfg!(target_arch = "aarch64") { Some(Self::arm(code, offset)) } else { Self::x86(code, offset) }
    }

    fn x86(code: &[u8], offset: u64) -> Option<Self> {
        let all: Vec<_> = Decoder::with_ip(64, code, offset, DecoderOptions::NONE).into_iter().collect();
        // `cmp …, [r14+16]`, then `jbe`.
        let check = all.windows(2).take(LONGEST_PROLOGUE).find(|pair| {
            let is_bound = pair[0].memory_base() == Register::R14 && pair[0].memory_displacement64() == 16;
            is_bound && pair[0].mnemonic() == Mnemonic::Cmp && pair[1].mnemonic() == Mnemonic::Jbe
        });
        let returns = all.iter().filter(|it| it.code() == Code::Retnq).map(|it| it.ip()).collect();
        all.iter().all(|it| !it.is_invalid()).then(|| Self { body: check.map(|pair| pair[1].next_ip()), returns })
    }

    fn arm(code: &[u8], offset: u64) -> Self {
        const LOAD_STACK_BOUND: u32 = 0xf940_0b90;
        const RETURN: u32 = 0xd65f_03c0;
        let is_branch_if_no_higher = |word: u32| word & 0xff00_001f == 0x5400_0009;
        let all = || (offset..).step_by(4).zip(code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
        let check = all().take(LONGEST_PROLOGUE).find(|&(_, word)| is_branch_if_no_higher(word));
        Self {
            body: check.filter(|_| code.starts_with(&LOAD_STACK_BOUND.to_le_bytes())).map(|(place, _)| place + 4),
            returns: all().filter(|&(_, word)| word == RETURN).map(|(place, _)| place).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_is_an_instruction_and_not_just_its_byte() {
        // cmp rsp, [r14+16]; jbe +6; mov eax, 0xc3; ret; int3
        let code = [0x49, 0x3b, 0x66, 0x10, 0x76, 0x06, 0xb8, 0xc3, 0, 0, 0, 0xc3, 0xcc];
        assert_eq!(Instructions::x86(&code, 100), Some(Instructions { body: Some(106), returns: vec![111] }));
        assert_eq!(Instructions::x86(&code[6..], 0), Some(Instructions { body: None, returns: vec![5] }));
        assert_eq!(Instructions::x86(&code[..9], 0), None);
    }

    #[test]
    fn arm_has_the_same_two_places() {
        // ldr x16, [x28, #16]; cmp sp, x16; b.ls +12; nop; ret
        let code = [0xf940_0b90_u32, 0xeb30_63ff, 0x5400_0069, 0xd503_201f, 0xd65f_03c0].map(u32::to_le_bytes);
        assert_eq!(Instructions::arm(code.as_flattened(), 100), Instructions { body: Some(112), returns: vec![116] });
    }
}
