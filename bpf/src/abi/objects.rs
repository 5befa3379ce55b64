//! The numbers by which generated code and the native engine name the abstract objects.

use stillpoint_mem::{Id, define_id};

use crate::model::{ContextLayout, FRAME_STEP, Static};

define_id! {
    /// An abstract object. At run time it is the layout index in a header.
    pub struct ObjectId = "object"
}

impl ObjectId {
    /// The memory of the running call.
    pub const MEMORY: ObjectId = ObjectId(0);
    /// The packet of the running call.
    pub const PACKET: ObjectId = ObjectId(1);
    /// Its context, unless that is plain memory.
    pub const CONTEXT: ObjectId = ObjectId(2);
    /// What helpers have lent in the running call.
    pub const LOAN: ObjectId = ObjectId(3);
    /// Any of those, from an earlier call.
    pub const EXPIRED: ObjectId = ObjectId(4);
    /// What the host has allocated.
    pub const HOST: ObjectId = ObjectId(5);

    /// What an entry with this context gets in `r1`.
    pub fn of_context(context: &ContextLayout) -> ObjectId {
        if context.is_all_writable { ObjectId::MEMORY } else { ObjectId::CONTEXT }
    }

    /// The values that lookups in one map give. Those that need a descriptor get that of a `LOAN`.
    pub fn of_map(index: usize) -> ObjectId {
        ObjectId::new(ObjectId::HOST.index() + 1 + index)
    }
}

/// What the virtual address of a frame is a multiple of.
pub const FRAME_ALIGN: u32 = FRAME_STEP;

/// The objects of sections and functions, which follow those of the maps.
#[derive(Clone, Copy)]
pub struct StaticIds {
    pub first_section: usize,
    pub first_function: usize,
}

impl StaticIds {
    pub fn of_static(self, of: Static) -> ObjectId {
        ObjectId::new(match of {
            Static::Data(data) => self.first_section + data.index(),
            Static::Function(function) => self.first_function + function.index(),
        })
    }
}
