//! Takes in what program arrays and maps of maps can hold, and fills in the code's [`Members`].
//!
//! A program array can hold the entries, and the functions that any such array starts with. A map of maps can hold
//! each of the image's maps that is like its template.

use stillpoint_mem::{Fallible, Map, Vec, sort};

use crate::load::image::Referent;
use crate::load::image::declarations::Member as DeclaredMember;
use crate::load::link::ImageLinker;
use crate::model::ErrorKind::Unsupported;
use crate::model::*;

const SAME_ID: ErrorKind = Unsupported("two members of maps have this name, or its id: rename one");

/// All that compiled code assumes of a map.
type Shape = (u32, u32, u32, bool, Option<u32>);

fn shape(map: &MapDefinition) -> Shape {
    (map.kind.0, map.key_size, map.value_size, map.is_writable(), map.spin_lock())
}

/// The targets of tail calls by their ids, each with the index of its context.
type Targets<'a> = Map<'a, u32, (u32, FunctionId)>;

impl<'a> ImageLinker<'_, '_, 'a> {
    /// Gives the function of each of the code's [programs](Members::programs).
    #[inline(never)]
    pub(super) fn add_members(&mut self) -> Result<Vec<'a, FunctionId>, Error> {
        let (image, memory) = (self.image, self.memory());
        let (mut targets, mut by_map) = (Targets::new(memory), Vec::new(memory));
        by_map.extend(image.declared.members.iter().map(|it| it.map).zip(0usize..))?;
        sort(&mut by_map);
        self.code.members.holds.resize(image.maps.len(), Holds::Values)?;

        // A member's code may use more such maps.
        let mut waiting = Vec::new(memory);
        waiting
            .extend((0..).zip(&image.maps).filter(|it| it.1.1.kind.has_members()).map(|it| it.0))?;
        while let Some(at) = waiting.iter().position(|&map: &u32| self.code.used_maps[map as usize])
        {
            let map = waiting.remove(at);
            let [start, end] = [map, map + 1].map(|map| by_map.partition_point(|it| it.0 < map));
            let members = by_map[start..end].iter().map(|it| &image.declared.members[it.1]);
            let name = image.strings.get(image.maps[map as usize].0);
            self.open(map, start < end, &mut targets).map_err(|kind| kind.about(name))?;
            for member in members {
                let added = self.add_member(member, &mut targets);
                self.unless_listed(added)?;
            }
            self.take_in()?;
        }
        self.find_shapes()?;

        let (mut ids, mut functions) = (Vec::new(memory), Vec::new(memory));
        ids.extend(targets.iter().map(|(&id, _)| id))?;
        sort(&mut ids);
        for (index, &id) in (0..).zip(&ids) {
            let &(class, function) = targets.get(&id).expect("the id is one of theirs");
            self.code.members.programs.all.push(Member { id, class, index })?;
            functions.push(function)?;
        }
        self.code.members.programs.finish()?;
        for index in 0..self.code.entries.len() {
            let id = id_of(self.code, self.code.entries[index].name);
            self.code.members.entries.push(id)?;
        }
        Ok(functions)
    }

    /// Takes in what a map that the code uses can hold, whether or not it does at first.
    fn open(
        &mut self,
        map: u32,
        has_members: bool,
        targets: &mut Targets,
    ) -> Result<(), ErrorKind> {
        let kind = self.image.maps[map as usize].1.kind;
        if self.imports.accepts_map(kind) {
            let why = "the host keeps this type of map, so it cannot be given members here";
            return if has_members { Err(Unsupported(why)) } else { Ok(()) };
        }
        if kind == MapType::PROG_ARRAY {
            for &EntryPoint { name, function, context, .. } in &self.code.entries {
                add_target(targets, self.code, name, function, context)?;
            }
            return Ok(());
        }
        self.code.members.holds[map as usize] = Holds::Maps(None);
        let template = self.image.declared.templates.get(&map).map(shape);
        for (index, (_, inner)) in self.image.maps.iter().enumerate() {
            let is_usable = inner.kind.is_built_in() || self.imports.accepts_map(inner.kind);
            if Some(shape(inner)) == template && is_usable && inner.check().is_ok() {
                self.code.used_maps[index] = true;
                self.code.members.holds[map as usize] = Holds::Maps(Some(index as u32));
            }
        }
        Ok(())
    }

    fn add_member(&mut self, member: &DeclaredMember, targets: &mut Targets) -> Result<(), Error> {
        let (image, map) = (self.image, member.map);
        let (outer_name, outer) = image.maps[map as usize];
        let name = match member.target {
            Referent::Refused { subject, why } => return Err(self.refusal(subject, why)),
            Referent::Extern { name, .. } => {
                return Err(ErrorKind::UnknownExtern.about(image.strings.get(name)));
            }
            Referent::Code { slot, offset: 0 }
                if outer.kind == MapType::PROG_ARRAY && image.starts_function(slot) =>
            {
                let name = image.functions[image.function_at(slot)].name;
                if let Some(context) = self.context_of_target(slot) {
                    let function = self.function(slot)?;
                    add_target(targets, self.code, name, function, context)
                        .map_err(|kind| kind.about(image.strings.get(name)))?;
                }
                name
            }
            Referent::Map(inner) if outer.kind.has_maps() => {
                let (name, definition) = image.maps[inner as usize];
                if image.declared.templates.get(&map).map(shape) != Some(shape(&definition)) {
                    let why = "this map is not like those that its map of maps declares";
                    return Err(self.refusal(name, why));
                }
                self.use_map(inner).map(|_| name)?
            }
            _ => {
                let why = "a program array holds only functions, and a map of maps only maps";
                return Err(self.refusal(outer_name, why));
            }
        };
        let key = Vec::from_slice(&member.key, *self.code.entries.allocator())?;
        Ok(self.code.members.initial.push(InitialMember {
            map,
            key,
            id: id_of(self.code, name),
        })?)
    }

    /// The context of the function at `slot`, as a member that is no entry: that of the first entry of its type.
    /// If there is none, no tail call can reach it.
    fn context_of_target(&self, slot: u32) -> Option<usize> {
        let (entries, kind) = (&self.code.entries, self.image.entry_kind(slot));
        let of_kind = |kind| entries.iter().find(|entry| Some(entry.kind) == kind);
        match kind {
            // Its section names no type.
            Some(EntryKind::Memory) => entries.first(),
            _ => of_kind(kind).or_else(|| of_kind(Some(EntryKind::Described))),
        }
        .map(|entry| entry.context)
    }

    fn find_shapes(&mut self) -> Result<(), Error> {
        let (mut first, code) = (Map::new(self.memory()), &mut *self.code);
        code.members.holds.resize(code.maps.len(), Holds::Values)?;
        for (index, ((_, map), &is_used)) in (0..).zip(code.maps.iter().zip(&code.used_maps)) {
            let shape = if is_used { *first.get_or_insert(shape(map), index)? } else { index };
            code.members.shapes.push(shape)?;
        }
        let Members { holds, shapes, .. } = &mut code.members;
        for holds in holds.iter_mut() {
            if let Holds::Maps(Some(inner)) = holds {
                *inner = shapes[*inner as usize];
            }
        }
        self.list_inner_maps()?;
        let twins = self.code.members.maps.all.windows(2).find(|pair| pair[0].id == pair[1].id);
        let name = |index: u32| self.code.text(self.code.maps[index as usize].0);
        twins.map_or(Ok(()), |pair| Err(SAME_ID.about(name(pair[0].index))))
    }

    fn list_inner_maps(&mut self) -> Fallible {
        let declared = self.image.maps.len();
        for index in 0..declared {
            let members = &self.code.members;
            if members.holds[..declared].contains(&Holds::Maps(Some(members.shapes[index]))) {
                let id = u32::from_le_bytes(id_of(self.code, self.code.maps[index].0));
                let class = members.shapes[index];
                self.code.members.maps.all.push(Member { id, class, index: index as u32 })?;
            }
        }
        sort(&mut self.code.members.maps.all);
        self.code.members.maps.finish()
    }
}

/// The first function of bytecode has no name, and goes by `entry`.
fn id_of(code: &Bytecode, name: Text) -> [u8; 4] {
    member_id(Some(code.text(name)).filter(|it| !it.is_empty()).unwrap_or("entry"))
}

/// A function that is there already keeps its context.
fn add_target(
    targets: &mut Targets,
    code: &Bytecode,
    name: Text,
    function: FunctionId,
    context: usize,
) -> Result<(), ErrorKind> {
    let id = u32::from_le_bytes(id_of(code, name));
    if targets.get_or_insert(id, (context as u32, function))?.1 == function {
        Ok(())
    } else {
        Err(SAME_ID)
    }
}
