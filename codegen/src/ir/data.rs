//! Data objects: tables, strings and patchable words that go with a module's code.

use stillpoint_mem::{Fallible, Id, Vec};

use super::{Data, Module};

pub(super) struct DataObject<'a> {
    bytes: Vec<'a, u8>,
    align: u32,
}

impl Module<'_> {
    /// Adds a data object, whose alignment is a power of two up to 16. It is placed after the code,
    /// so the code can read it and not write it. It holds no references.
    pub fn add_data(&mut self, bytes: &[u8], align: u32) -> Fallible<Data> {
        let bytes = Vec::from_slice(bytes, self.memory())?;
        self.data.push(DataObject { bytes, align })
    }

    /// Every data object, in the order added.
    pub fn data_objects(&self) -> impl ExactSizeIterator<Item = Data> + use<> {
        self.data.ids()
    }

    /// The bytes of a data object.
    pub fn data(&self, data: Data) -> &[u8] {
        &self.data[data].bytes
    }

    /// The alignment of a data object.
    pub fn data_alignment(&self, data: Data) -> u32 {
        self.data[data].align
    }

    pub(crate) fn has_data(&self, data: Data) -> bool {
        data.index() < self.data.len()
    }
}
