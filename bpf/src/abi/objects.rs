//! The numbers by which generated code and the native engine name the abstract objects.

use stillpoint_mem::{Id, define_id};

use crate::model::{FRAME_STEP, Static};

define_id! {
    /// An abstract object. At run time it is the layout index in a header.
    pub struct ObjectId = "object"
}

impl ObjectId {
    /// The memory of the running call.
    pub const MEMORY: ObjectId = ObjectId(0);
    /// The packet of the running call.
    pub const PACKET: ObjectId = ObjectId(1);
    /// The `struct xdp_md` of the running call.
    pub const CONTEXT: ObjectId = ObjectId(2);
    /// What helpers have lent in the running call.
    pub const LOAN: ObjectId = ObjectId(3);
    /// Any of those, from an earlier call.
    pub const EXPIRED: ObjectId = ObjectId(4);
    /// What the host has allocated.
    pub const HOST: ObjectId = ObjectId(5);
}

/// The size of a `struct xdp_md`, and that of the part whose owner is the packet.
pub const CONTEXT_SIZE: i64 = 24;
pub const CONTEXT_POINTERS: i64 = 16;
/// What the virtual address of a frame is a multiple of.
pub const FRAME_ALIGN: u32 = FRAME_STEP;

/// The objects of sections and functions, which follow the named ones.
#[derive(Clone, Copy)]
pub struct StaticIds {
    pub first_function: usize,
}

impl StaticIds {
    pub fn of_static(self, of: Static) -> ObjectId {
        ObjectId::new(match of {
            Static::Data(data) => ObjectId::HOST.index() + 1 + data.index(),
            Static::Function(function) => self.first_function + function.index(),
        })
    }
}
