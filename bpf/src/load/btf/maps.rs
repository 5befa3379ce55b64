//! The definitions of maps.
//!
//! A map is a variable of `.maps` whose type is a struct. libbpf's `__type` makes a member a pointer
//! to that type, and its `__uint` a pointer to an array of that length.

use stillpoint_mem::{Arena, Fallible, Map, Vec};

use super::{ARRAY, Btf, BtfType, POINTER, STRUCT, TYPE_TAG, UNION, words};
use crate::load::reach::Reachability;
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::{MapDefinition, MapType, string_at, within};

const NOT_A_MAP: ErrorKind =
    Unsupported("declare a map as a struct of `__uint` and `__type` fields");

/// Linux skips these when it copies a value, and releases what they hold when it deletes one.
const SPECIAL_STRUCTS: [&str; 10] = [
    "bpf_list_head",
    "bpf_list_node",
    "bpf_rb_node",
    "bpf_rb_root",
    "bpf_refcount",
    "bpf_res_spin_lock",
    "bpf_spin_lock",
    "bpf_task_work",
    "bpf_timer",
    "bpf_wq",
];
/// It does the same with a pointer that has one of these tags.
const SPECIAL_TAGS: [&str; 5] = ["kptr", "kptr_ref", "kptr_untrusted", "percpu_kptr", "uptr"];

/// A map as it is declared.
pub struct Declared {
    pub definition: MapDefinition,
    /// Why no program may use it, if it has more than the definition can say.
    pub refusal: Option<&'static str>,
    /// The type of its field `values`, if it has that, and the field's offset in bytes.
    pub values: Option<(u32, u32)>,
}

pub struct MapTypes<'b, 'f, 'a> {
    btf: &'b Btf<'f, 'a>,
    /// The type of each variable that no map has taken yet.
    variables: Map<'a, &'f str, Option<u32>>,
    /// By id, whether a type is special or contains one that is.
    is_special: Vec<'a, bool>,
    /// Those of the special types that maps have as values.
    values: Map<'a, u32, Special>,
}

/// What a value holds besides plain bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Special {
    Nothing,
    /// A spin lock at this offset.
    Lock(u32),
    Unsupported,
}

impl<'b, 'f, 'a> MapTypes<'b, 'f, 'a> {
    pub fn new(btf: &'b Btf<'f, 'a>) -> Fallible<Self> {
        let mut variables = Map::new(*btf.types.allocator());
        for (name, id) in btf.variables(".maps") {
            variables.insert(name, Some(id))?;
        }
        let values = Map::new(*btf.types.allocator());
        Ok(MapTypes { btf, variables, is_special: special_types(btf)?, values })
    }

    /// The map `name`, which can be taken once.
    pub fn take(&mut self, name: &'f str) -> Result<Declared, ErrorKind> {
        let id = self.variables.get_mut(&name);
        let id = id.ok_or(Malformed("the BTF does not describe this map"))?.take();
        let id = id.ok_or(Unsupported("two maps have this name: rename one"))?;
        self.declared_as(id)
    }

    /// What a map of maps declares about its members, whose field `values` has the type `id`: an array of
    /// pointers to a map's definition.
    pub fn template(&mut self, id: u32) -> Result<Declared, ErrorKind> {
        let [element, ..] = words::<3>(&mut self.btf.resolve_as(ARRAY, id).ok_or(NOT_A_MAP)?.tail)?;
        self.declared_as(self.btf.resolve_as(POINTER, element).ok_or(NOT_A_MAP)?.operand)
    }

    fn declared_as(&mut self, id: u32) -> Result<Declared, ErrorKind> {
        let members = self.btf.resolve_as(STRUCT, id).ok_or(NOT_A_MAP)?;
        // libbpf knows a dozen fields, and several maps may share one struct.
        within(members.tail.len() as u64 / 12, 64, "fields in a map's definition")?;
        let mut map = Declared {
            definition: MapDefinition::new(MapType(0), 0, 0, 0),
            refusal: None,
            values: None,
        };
        for [field, id, bits] in members.triples() {
            let field = string_at(self.btf.strings, field);
            if field == "values" {
                map.values = Some((id, bits / 8));
            }
            let refusal = self.set(&mut map.definition, field, id)?;
            map.refusal = map.refusal.or(refusal);
        }
        // The host can still use a refused map, whose lock may lie outside a value of another size.
        map.definition.lock = map.definition.lock.filter(|_| map.refusal.is_none());
        Ok(map)
    }

    /// Reads the `field` of type `id`, and says if the map must be refused for it.
    #[inline(never)]
    fn set(
        &mut self,
        map: &mut MapDefinition,
        field: &str,
        id: u32,
    ) -> Result<Option<&'static str>, ErrorKind> {
        let btf = self.btf;
        let pointee = btf.resolve_as(POINTER, id).map(|to| to.operand);
        let place = match field {
            "type" => &mut map.kind.0,
            "key" | "key_size" => &mut map.key_size,
            "value" | "value_size" => &mut map.value_size,
            "max_entries" => &mut map.max_entries,
            "map_flags" => &mut map.flags,
            "values" if map.kind.has_members() || !map.kind.is_built_in() => &mut map.value_size,
            // Nothing is ever pinned, and libbpf too makes a new map when it finds no pin.
            "pinning" | "numa_node" => return Ok(None),
            "map_extra" if number(btf, id) == Some(0) => return Ok(None),
            "map_extra" => return Ok(Some("`map_extra` is not supported: remove it")),
            _ => return Ok(Some("this map has a field that its type does not know: remove it")),
        };
        let value = match field {
            // The values of a map of maps or of programs are their 32-bit ids.
            "values" => 4,
            "key" | "value" => btf.size(pointee.ok_or(NOT_A_MAP)?)?,
            _ => number(btf, id).ok_or(NOT_A_MAP)?,
        };
        if ![0, value].contains(&core::mem::replace(place, value)) {
            return Ok(Some("this map states two different sizes for its key or its value"));
        }
        let value_type = pointee.filter(|_| field == "value");
        let special = value_type.map_or(Ok(Special::Nothing), |id| self.special(id))?;
        if let Special::Lock(offset) = special {
            map.lock = Some(offset);
        }
        Ok((special == Special::Unsupported).then_some(
            "a value's only special member can be one spin lock, not nested: remove its timers, \
             kernel pointers and their like",
        ))
    }

    #[inline(never)]
    fn special(&mut self, value: u32) -> Fallible<Special> {
        let is_special = |id: u32| self.is_special.get(id as usize) == Some(&true);
        if !is_special(value) {
            return Ok(Special::Nothing);
        }
        let btf = self.btf;
        let id = btf.unaliased(value).unwrap_or(value);
        if let Some(&known) = self.values.get(&id) {
            return Ok(known);
        }
        let is_lock = |id| btf.resolve(id).is_ok_and(|it| btf.name(&it) == "bpf_spin_lock");
        let sole_lock = btf.resolve_as(STRUCT, id).and_then(|outer| {
            let mut members = outer.triples().filter(|it| is_special(it[1]));
            let ([_, member, bits], is_sole) = (members.next()?, members.next().is_none());
            // Above its offset in bits, a member has its width only if it is a bit field.
            let is_placed = bits % 32 == 0 && bits / 8 + 4 <= outer.operand;
            (is_sole && is_placed && is_lock(member)).then_some(bits / 8)
        });
        let special = sole_lock.map_or(Special::Unsupported, Special::Lock);
        self.values.get_or_insert(id, special).copied()
    }
}

/// The number that `__uint` has put in the type `id`.
fn number(btf: &Btf, id: u32) -> Option<u32> {
    let mut array = btf.resolve_as(ARRAY, btf.resolve_as(POINTER, id)?.operand)?;
    words(&mut array.tail).ok().map(|[_element, _index, len]| len)
}

#[inline(never)]
fn special_types<'a>(btf: &Btf<'_, 'a>) -> Fallible<Vec<'a, bool>> {
    let arena = Arena::new(*btf.types.allocator());
    let mut special = Reachability::new(btf.types.len() + 1, &arena)?;
    for (id, found) in (1..).zip(&btf.types) {
        let is_tag = |tag: BtfType| tag.kind == TYPE_TAG && SPECIAL_TAGS.contains(&btf.name(&tag));
        let mut contains = |part| btf.get(part).map_or(Ok(()), |_| special.add_edge(part, id));
        match found.kind {
            STRUCT if SPECIAL_STRUCTS.contains(&btf.name(found)) => {
                special.add_source_if(id, true)?
            }
            POINTER => special.add_source_if(id, btf.get(found.operand).is_some_and(is_tag))?,
            // An array's element is first in its one triple, and a member's type is second in its own.
            STRUCT | UNION | ARRAY => {
                let position = usize::from(found.kind != ARRAY);
                found.triples().try_for_each(|triple| contains(triple[position]))?;
            }
            _ if found.is_alias() => contains(found.operand)?,
            _ => {}
        }
    }
    special.solve()
}
