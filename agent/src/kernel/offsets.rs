//! Finds the structure members that the programs read in the running kernel's BTF.

use std::collections::HashMap;

use btf_rs::{Backend, Btf, Member, Struct, Type};
use mountscope_ebpf::field::{ABSENT, PATHS};

use super::Error;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// The value of the programs' `OFFSETS`.
pub fn resolve() -> Result<Vec<u32>, Error> {
    let btf = Btf::from_file_with_backend(BTF_PATH, Backend::Mmap)
        // The file can be mapped since Linux 6.16.
        .or_else(|_| Btf::from_file_with_backend(BTF_PATH, Backend::Cache))
        .map_err(|error| Error::NoBtf(error.to_string()))?;
    // In a mapped file, each search by name goes through every type.
    let mut by_name = HashMap::new();
    let mut find = |path: &'static str| {
        let name = path.split('.').next()?;
        let named = by_name.entry(name).or_insert_with(|| btf.resolve_types_by_name(name).ok());
        offset(&btf, named.as_ref()?, path)
    };
    let required = |path: &&'static str| match path.strip_prefix('?') {
        Some(optional) => Ok(find(optional).unwrap_or(ABSENT)),
        None => find(path).ok_or(Error::MissingField(path)),
    };
    PATHS.iter().map(required).collect()
}

fn offset(btf: &Btf, named: &[Type], path: &str) -> Option<u32> {
    // Several structures can have one name, and the members tell them apart.
    named.iter().find_map(|found| {
        let Type::Struct(outer) = found else { return None };
        if !path.contains('.') {
            return u32::try_from(outer.size()).ok();
        }
        let mut within = Some(outer.clone());
        let mut bits = 0;
        for name in path.split('.').skip(1) {
            let (at, member) = find_member(btf, &within?, name)?;
            bits += at;
            within = composite(btf, &member);
        }
        Some(bits / 8)
    })
}

/// A member and its offset in bits, also inside unnamed structures and unions.
fn find_member(btf: &Btf, within: &Struct, name: &str) -> Option<(u32, Member)> {
    within.members.iter().find_map(|member| {
        match btf.resolve_name(member).unwrap_or_default().as_str() {
            "" => find_member(btf, &composite(btf, member)?, name)
                .map(|(at, inner)| (member.bit_offset() + at, inner)),
            own => (own == name).then(|| (member.bit_offset(), member.clone())),
        }
    })
}

fn composite(btf: &Btf, member: &Member) -> Option<Struct> {
    let mut current = btf.resolve_chained_type(member).ok()?;
    loop {
        current = match current {
            Type::Struct(found) | Type::Union(found) => return Some(found),
            Type::Typedef(alias) => btf.resolve_chained_type(&alias).ok()?,
            Type::Const(qualified) | Type::Volatile(qualified) => {
                btf.resolve_chained_type(&qualified).ok()?
            }
            _ => return None,
        };
    }
}
