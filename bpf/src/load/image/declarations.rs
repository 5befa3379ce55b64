//! What an object leaves to its host, by libbpf's conventions.

use stillpoint_mem::{Fallible, Map, Memory, Vec};

use super::Referent;
use crate::model::{MapDefinition, Variable};

pub struct Declarations<'a> {
    /// Each is in the data section with this index. Only statics and settings share a name.
    pub variables: Vec<'a, Variable<u32>>,
    /// The objects that have CO-RE relocations, until those are applied.
    pub typed_objects: Vec<'a, TypedObject<'a>>,
    pub is_relocated: bool,
    /// What program arrays and maps of maps start with. Of two with one key, the later counts.
    pub members: Vec<'a, Member<'a>>,
    /// What the members of the map of maps with this index are like, if that is known.
    pub templates: Map<'a, u32, MapDefinition>,
}

pub struct Member<'a> {
    pub map: u32,
    pub key: Vec<'a, u8>,
    pub target: Referent,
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
        let (members, templates) = (Vec::new(memory), Map::new(memory));
        Declarations { variables, typed_objects, is_relocated: false, members, templates }
    }

    pub fn add_member(&mut self, map: u32, key: &[u8], target: Referent) -> Fallible {
        let key = Vec::from_slice(key, *self.members.allocator())?;
        self.members.push(Member { map, key, target })
    }
}
