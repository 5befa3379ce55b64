//! CO-RE, "compile once, run everywhere": fits a program's use of types to the host's layout of them.
//!
//! A relocation asks a question, its [`RelocationKind`], about one of the object's own types. The
//! answer comes from the host's types of the same name, the *candidates*, and replaces a constant in one instruction:
//!
//! ```text
//! the object:  struct xdp_md___mine { u32 ingress_ifindex; }      ldxw r0, [r1+0]
//! the host:    struct xdp_md { u32 data, data_end, data_meta, ingress_ifindex, ... }
//! relocated:                                                      ldxw r0, [r1+12]
//! ```
//!
//! The rules are libbpf's. Where it would refuse the whole object, we refuse the entries that reach the
//! instruction. Where it leaves the verifier to refuse an instruction that is not dead, ours faults if it is run.

mod built_in;
mod compare;
mod patch;
mod path;
mod relocation;
mod types;

use core::fmt::Write;
use core::ops::Range;

use object::LittleEndian as LE;
use object::elf::{ELFMAG, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use stillpoint_mem::{Map, Memory, Vec};

use self::compare::Comparison;
use self::patch::Patched;
use self::relocation::{RelocationKind, Resolution, Spec};
use self::types::{HostTypes, StepLimit};
use crate::load::btf::Btf;
use crate::load::image::declarations::{TypeRelocation, TypedObject};
use crate::load::image::{BySlot, Image, Referent};
use crate::model::ErrorKind::{self, Malformed, Unsupported};
use crate::model::limits::MAX_INPUT_BYTES;
use crate::model::{Error, within};

impl Image<'_> {
    /// Applies the object's CO-RE relocations, without which linking refuses an entry that reaches one. It can
    /// be called once.
    ///
    /// `btf` has the host's types: raw BTF, as in `/sys/kernel/btf/vmlinux`, or an ELF file with the section
    /// `.BTF`. Linux's packet contexts and the common packet headers are built in, and stand for any that it
    /// lacks. An instruction that needs what neither has is the fault `trap`, if it is ever run.
    pub fn relocate(&mut self, btf: Option<&[u8]>) -> Result<(), Error> {
        let memory = self.memory();
        let given = btf.map_or(Ok(Btf::empty(memory)), |file| parse_host_btf(file, memory));
        let given = given.map_err(|kind| kind.about("the host's BTF"))?;
        if core::mem::replace(&mut self.declared.is_relocated, true) {
            return Err(Unsupported("this image has been relocated already: read it again").into());
        }
        let objects = core::mem::replace(&mut self.declared.typed_objects, Vec::new(memory));
        if objects.is_empty() {
            return Ok(());
        }
        let built_in = built_in::btf(memory)?;
        let hosts = [HostTypes::new(given)?, HostTypes::new(Btf::parse(&built_in, memory)?)?];
        let step_limit =
            StepLimit::for_relocations(objects.iter().map(|it| it.relocations.len()).sum());
        for object in &objects {
            relocate_object(self, object, &hosts, &step_limit)?;
        }

        let mut others = BySlot::new(memory);
        for slot in 0..self.slots.len() as u32 {
            if let Some(&target) = self.relocations.get(slot)
                && !matches!(target, Referent::ByType(_))
            {
                others.insert(slot, target)?;
            }
        }
        self.relocations = others;
        Ok(())
    }
}

fn parse_host_btf<'f, 'a>(file: &'f [u8], memory: Memory<'a>) -> Result<Btf<'f, 'a>, ErrorKind> {
    let in_elf = || {
        let sections = FileHeader64::<LE>::parse(file).ok()?.sections(LE, file).ok()?;
        sections.section_by_name(LE, b".BTF")?.1.data(LE, file).ok()
    };
    let section = if file.starts_with(&ELFMAG) { in_elf() } else { Some(file) };
    let section = section.ok_or(Malformed("the ELF file has no section `.BTF`"))?;
    within(section.len() as u64, MAX_INPUT_BYTES, "bytes of BTF")?;
    let btf = Btf::parse(section, memory)?;
    // Only the strings of a whole BTF start with the empty one.
    let split = Unsupported("this is a module's BTF, which needs another: give the kernel's");
    if btf.strings.first() == Some(&0) { Ok(btf) } else { Err(split) }
}

#[inline(never)]
fn relocate_object(
    image: &mut Image,
    object: &TypedObject,
    hosts: &[HostTypes; 2],
    step_limit: &StepLimit,
) -> Result<(), Error> {
    let memory = image.memory();
    let local = &Btf::parse(&object.btf, memory)?;
    let (lists, candidates) = (Map::new(memory), Vec::new(memory));
    let mut resolver = Resolver { local, hosts, step_limit, lists, candidates };
    for relocation in &object.relocations {
        // Reading may have refused the instruction for another reason.
        let Some(&Referent::ByType(subject)) = image.relocations.get(relocation.slot) else {
            continue;
        };
        let outcome = match resolver.apply(relocation, image) {
            Ok(outcome) => outcome,
            Err(Unsupported(why)) => Some(Referent::refused(subject, why)),
            Err(kind) => return Err(kind.about(image.strings.get(subject))),
        };
        if let Some(outcome) = outcome {
            image.relocations.insert(relocation.slot, outcome)?;
        }
    }
    Ok(())
}

/// Answers the questions of one object.
struct Resolver<'r, 'a> {
    local: &'r Btf<'r, 'r>,
    /// The types that the host gave, and those that are built in.
    hosts: &'r [HostTypes<'r, 'r>; 2],
    step_limit: &'r StepLimit,
    /// For each of the object's types, which of the hosts has its candidates, and where they are listed.
    lists: Map<'a, u32, (usize, Range<usize>)>,
    candidates: Vec<'a, u32>,
}

impl Resolver<'_, '_> {
    /// Patches the instruction, or gives what poisons it.
    fn apply(
        &mut self,
        relocation: &TypeRelocation,
        image: &mut Image,
    ) -> Result<Option<Referent>, ErrorKind> {
        let operand = patch::operand(&image.slots[relocation.slot as usize..])?;
        let spec = Spec::read(self.local, relocation, image.memory())?;
        let resolution = match spec.kind {
            RelocationKind::LocalId => Some(Resolution::number(relocation.root.into())),
            kind => self.resolve(&spec, relocation.root)?.or(kind.if_missing()),
        };
        let slots = &mut image.slots[relocation.slot as usize..];
        let why = match resolution.map(|it| operand.patch(slots, spec.own, it)).transpose()? {
            Some(Patched::Done) => return Ok(None),
            Some(Patched::WrongSize) => "have another size for",
            None => "have no",
        };
        // A long path is cut short.
        let mut note = heapless::String::<160>::new();
        let _ = write!(note, "the host's types {why} `{spec}`");
        Ok(Some(Referent::Poisoned(image.strings.add(note.as_bytes())?)))
    }

    fn candidates_of(&mut self, root: u32) -> Result<(usize, Range<usize>), ErrorKind> {
        if let Some(list) = self.lists.get(&root) {
            return Ok(list.clone());
        }
        let (start, mut host) = (self.candidates.len(), 0);
        for (index, types) in self.hosts.iter().enumerate() {
            if self.candidates.len() == start {
                types.add_candidates(self.local, root, self.step_limit, &mut self.candidates)?;
                host = index;
            }
        }
        Ok(self.lists.get_or_insert(root, (host, start..self.candidates.len()))?.clone())
    }

    /// What the candidates that have the field, the enumerator or the shape agree on, if any has it. The
    /// others are then no candidates for later questions.
    fn resolve(&mut self, spec: &Spec, root: u32) -> Result<Option<Resolution>, ErrorKind> {
        let (host, list) = self.candidates_of(root)?;
        let comparison = Comparison {
            local: self.local,
            host: &self.hosts[host].btf,
            step_limit: self.step_limit,
        };
        let (mut agreed, mut kept) = (None::<Resolution>, list.start);
        for at in list.clone() {
            let Some(resolution) = spec.of(&comparison, self.candidates[at])? else { continue };
            if !agreed.get_or_insert(resolution).agrees_with(resolution) {
                return Err(Unsupported(
                    "the host has several types of this name, and they give CO-RE different answers",
                ));
            }
            self.candidates.swap(kept, at);
            kept += 1;
        }
        if agreed.is_some() {
            self.lists.insert(root, (host, list.start..kept))?;
        }
        Ok(agreed)
    }
}
