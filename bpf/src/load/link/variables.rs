//! Keeps the names of the variables whose sections have been linked.

use stillpoint_mem::{Fallible, Vec, sort};

use super::ImageLinker;
use crate::model::{Variable, VariableHome};

impl ImageLinker<'_, '_, '_> {
    #[inline(never)]
    pub(super) fn add_variables(&mut self) -> Fallible {
        let (variables, strings) = (&self.image.declared.variables, &self.image.strings);
        let mut by_name = Vec::new(*self.bodies.allocator());
        by_name.extend(variables.iter().map(|it| strings.get(it.name)).zip(0..))?;
        sort(&mut by_name);
        for namesakes in by_name.chunk_by(|a, b| a.0 == b.0) {
            let mut all = namesakes.iter().map(|&(_, index): &(_, usize)| variables[index]);
            // Two statics of one name cannot be told apart.
            if all.len() > 1 && !all.clone().all(|it| it.is_setting) {
                continue;
            }
            let linked =
                all.find_map(|Variable { name, home, at, size, is_setting, is_plain_constant }| {
                    let data = self.data_ids[home as usize].get().map(VariableHome::Data);
                    let home = data.or(self.section_maps[home as usize].map(VariableHome::Map))?;
                    Some(Variable { name, home, at, size, is_setting, is_plain_constant })
                });
            self.code.variables.extend(linked)?;
        }
        Ok(())
    }
}
