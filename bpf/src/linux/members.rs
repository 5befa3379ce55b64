//! How a host fills program arrays and maps of maps.

use crate::host::Program;
use crate::load::image::{Image, Linkage, Referent};
use crate::model::ErrorKind::{self, Unsupported};
use crate::model::limits::MAX_MAPS;
use crate::model::{Error, MapType, within};

impl Image<'_> {
    /// Has the program array or the map of maps `map` start with `member` at `key`, as an initialiser of its
    /// `values` would.
    ///
    /// The member of a program array is one of the image's functions, which is then linked with any entry that uses
    /// the array. That of a map of maps is one of the image's maps. If none has this name, it is a new one, like
    /// those that the map of maps declares.
    ///
    /// ```
    /// # use stillpoint_bpf::*;
    /// # use stillpoint_alloc::System;
    /// let source = ".map outer, array_of_maps, 4, 4, 1\n.map inner, hash, 4, 8, 100
    ///               mov r2, r1\nlddw r1, outer\ncall 1\nexit";
    /// let mut image = Image::from_assembly(source, &System)?;
    /// image.set_member("outer", &[0; 4], "inner")?;
    /// let program = Program::new(&image, &Helpers::new(&System))?;
    /// let mut instance = Instance::new(&program, (), &Limits::new())?;
    /// assert_eq!(instance.map("outer").unwrap().get(&[0; 4]), Some(&member_id("inner")[..]));
    /// assert_ne!(instance.run(&mut [0; 4]), Ok(0));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn set_member(&mut self, map: &str, key: &[u8], member: &str) -> Result<(), Error> {
        let index = self.map_named(map).ok_or_else(|| ErrorKind::UnknownMap.about(map))?;
        let definition = self.maps[index as usize].1;
        if !definition.kind.has_members() {
            return Err(Unsupported("only a program array or a map of maps has members").about(map));
        } else if key.len() != definition.key_size as usize {
            return Err(
                Unsupported("the key of a member must have the map's `key_size`").about(map)
            );
        }
        let target = match definition.kind {
            MapType::PROG_ARRAY => self.function_named(member),
            _ => self.inner_map(index, member).map(Referent::Map),
        };
        Ok(self.declared.add_member(index, key, target.map_err(|kind| kind.about(member))?)?)
    }

    fn map_named(&self, name: &str) -> Option<u32> {
        self.maps.iter().position(|(known, _)| self.strings.get(*known) == name).map(|it| it as u32)
    }

    /// A global function hides a static one of its name.
    fn function_named(&self, name: &str) -> Result<Referent, ErrorKind> {
        let namesakes = self.symbols.iter().filter(|it| self.strings.get(it.name) == name);
        let found = namesakes.max_by_key(|it| it.role == Linkage::Global);
        Ok(Referent::Code { slot: found.ok_or(Unsupported("no such function"))?.slot, offset: 0 })
    }

    /// A map of maps that declares nothing about its members takes those that are like its first.
    fn inner_map(&mut self, outer: u32, name: &str) -> Result<u32, ErrorKind> {
        if let Some(index) = self.map_named(name) {
            self.declared.templates.get_or_insert(outer, self.maps[index as usize].1)?;
            return Ok(index);
        }
        let template = *self.declared.templates.get(&outer).ok_or(ErrorKind::UnknownMap)?;
        within(self.maps.len() as u64 + 1, MAX_MAPS, "maps")?;
        let name = self.strings.add(name.as_bytes())?;
        self.maps.push((name, template))?;
        Ok(self.maps.len() as u32 - 1)
    }
}

impl<C> Program<'_, C> {
    /// Whether the program can use the function or the map with this [id](crate::member_id) as a member of `map`.
    /// An entry with any other value is the fault `foreign member` when the program comes to it.
    pub fn can_hold(&self, map: &str, id: [u8; 4]) -> bool {
        let code = &self.code;
        code.maps.iter().position(|(name, _)| code.text(*name) == map).is_some_and(|index| {
            match code.maps[index].1.kind {
                MapType::PROG_ARRAY => code.members.programs.find(id).is_some(),
                _ => code.members.inner_map(index, id).is_some(),
            }
        })
    }
}
