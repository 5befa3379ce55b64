//! What a host sets between reading an object and linking it, as it would between libbpf's open and load.

use crate::load::image::Image;
use crate::model::ErrorKind::{self, Unsupported};
use crate::model::{Error, MapType, Variable};

impl Image<'_> {
    /// Gives a global variable, a `const volatile` setting or a `__kconfig` extern the `bytes` that it starts
    /// with, in memory order. They must have its size.
    ///
    /// A constant that is not `volatile` may have been built into the code, so it is refused. Only BTF shows
    /// which those are.
    pub fn set_global(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let Image { declared, strings, data, .. } = self;
        let namesakes = || declared.variables.iter().filter(|it| strings.get(it.name) == name);
        let refusal =
            match (namesakes().count(), namesakes().find(|it| it.size as usize != bytes.len())) {
                (0, _) => Some(ErrorKind::UnknownGlobal),
                (2.., _) if !namesakes().all(|it| it.is_setting) => {
                    Some(Unsupported("two static variables have this name: rename one"))
                }
                _ if namesakes().any(|it| it.is_plain_constant) => Some(Unsupported(
                    "this constant may be built into the code: declare it `const volatile`",
                )),
                (_, misfit) => misfit.map(|it| ErrorKind::GlobalSize(it.size)),
            };
        refusal.map_or(Ok(()), |kind| Err(kind.about(name)))?;
        for &Variable { home, at, size, .. } in namesakes() {
            let section = &mut data[home as usize];
            section.contents.replace(at, bytes)?;
            section.pointers.retain(|(start, _)| !(at..at + size).contains(start));
        }
        Ok(())
    }

    /// Gives the map `name` its `max_entries`. The name `*` stands for every map that states none.
    pub fn set_max_entries(&mut self, name: &str, max_entries: u32) -> Result<(), Error> {
        let mut is_known = name == "*";
        for (own_name, definition) in self.maps.iter_mut() {
            // A perf event array that states none has an entry for each CPU.
            let is_open =
                definition.max_entries == 0 && definition.kind != MapType::PERF_EVENT_ARRAY;
            if self.strings.get(*own_name) == name || name == "*" && is_open {
                (definition.max_entries, is_known) = (max_entries, true);
            }
        }
        if is_known { Ok(()) } else { Err(ErrorKind::UnknownMap.about(name)) }
    }
}
