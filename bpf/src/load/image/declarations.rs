//! What an object leaves to its host, by libbpf's conventions.

use stillpoint_mem::{Memory, Vec};

use crate::model::Variable;

pub struct Declarations<'a> {
    /// Each is in the data section with this index. Only statics and settings share a name.
    pub variables: Vec<'a, Variable<u32>>,
    /// The objects that have CO-RE relocations, until those are applied.
    pub typed_objects: Vec<'a, TypedObject<'a>>,
    pub is_relocated: bool,
}

pub struct TypedObject<'a> {
    /// Its section `.BTF`.
    pub btf: Vec<'a, u8>,
    pub relocations: Vec<'a, TypeRelocation>,
}

/// A CO-RE relocation: a question about a type, whose answer goes in the instruction at `slot`.
#[derive(Clone, Copy)]
pub struct TypeRelocation {
    pub slot: u32,
    /// The type's id in the object's BTF.
    pub root: u32,
    /// Where the strings of that BTF have the path to a field or an enumerator, such as `0:2:1`.
    pub path: u32,
    /// Linux's `enum bpf_core_relo_kind`.
    pub kind: u32,
}

impl<'a> Declarations<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        let (variables, typed_objects) = (Vec::new(memory), Vec::new(memory));
        Declarations { variables, typed_objects, is_relocated: false }
    }
}
