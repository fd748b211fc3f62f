//! A SPIR-V module as a list of instructions, with the few edits that the passes share.

use std::collections::HashMap;

use spirv::{Capability, Op, Word};

const HEADER_WORDS: usize = 5;
/// Where the header holds the lowest id that is not in use.
const BOUND: usize = 3;

pub struct Instruction {
    pub op: Op,
    /// The result's type and id come first, if it has them.
    pub operands: Vec<Word>,
}

impl Instruction {
    pub fn new(op: Op, operands: impl Into<Vec<Word>>) -> Self {
        Self { op, operands: operands.into() }
    }
}

pub struct Module {
    header: [Word; HEADER_WORDS],
    pub instructions: Vec<Instruction>,
    /// The id that had each name. The names themselves are left out of the instructions.
    pub ids: HashMap<String, Word>,
}

impl Module {
    pub fn parse(words: &[Word]) -> Result<Self, String> {
        let malformed = || "naga wrote malformed SPIR-V".to_owned();
        let (header, mut rest) = words.split_first_chunk().ok_or_else(malformed)?;
        let mut module = Self { header: *header, instructions: Vec::new(), ids: HashMap::new() };
        while let [first, after @ ..] = rest {
            let op = Op::from_u32(first & 0xffff).ok_or_else(malformed)?;
            let count = (*first as usize >> 16).wrapping_sub(1);
            let (operands, after) = after.split_at_checked(count).ok_or_else(malformed)?;
            match (op, operands) {
                (Op::Name, [id, name @ ..]) => drop(module.ids.insert(decode(name), *id)),
                (Op::MemberName, _) => {}
                _ => module.instructions.push(Instruction::new(op, operands)),
            }
            rest = after;
        }
        Ok(module)
    }

    pub fn assemble(self) -> Vec<Word> {
        let mut words = self.header.to_vec();
        for Instruction { op, operands } in self.instructions {
            words.push(((operands.len() as Word + 1) << 16) | op as Word);
            words.extend(operands);
        }
        words
    }

    /// The operands of each instruction of this kind.
    pub fn all(&self, op: Op) -> impl DoubleEndedIterator<Item = &[Word]> {
        self.instructions.iter().filter(move |each| each.op == op).map(|each| &*each.operands)
    }

    /// The operands of the declaration of a type of this kind.
    pub fn declared(&self, op: Op, id: Word) -> Option<&[Word]> {
        self.all(op).find(|operands| operands[0] == id)
    }

    pub fn fresh_id(&mut self) -> Word {
        self.header[BOUND] += 1;
        self.header[BOUND] - 1
    }

    /// Adds a type or a constant after those that there are.
    pub fn declare(&mut self, instruction: Instruction) {
        let end = self.instructions.iter().take_while(|each| each.op != Op::Function).count();
        self.instructions.insert(end, instruction);
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.all(Op::Capability).any(|operands| operands == [capability as Word])
    }

    pub fn require(&mut self, capability: Capability) {
        if !self.has(capability) {
            self.instructions.insert(0, Instruction::new(Op::Capability, [capability as Word]));
        }
    }

    pub fn require_extension(&mut self, name: &str) {
        let after_capabilities = self.all(Op::Capability).count();
        self.instructions.insert(after_capabilities, Instruction::new(Op::Extension, encode(name)));
    }
}

fn decode(words: &[Word]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    bytes.take_while(|byte| *byte != 0).map(char::from).collect()
}

fn encode(text: &str) -> Vec<Word> {
    let mut words = vec![0; text.len() / 4 + 1];
    for (place, byte) in text.bytes().enumerate() {
        words[place / 4] |= Word::from(byte) << (place % 4 * 8);
    }
    words
}
