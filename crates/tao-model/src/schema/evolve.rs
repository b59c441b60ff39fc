//! Decides whether a new schema may replace the one that data was stored under, and what that takes.

use std::collections::BTreeSet;

use super::evolve_fields::{self, FieldChange};
use super::file::SchemaFile;
use super::history::History;
use super::impact::{Impact, ImpactKind};
use super::{AssocType, DROPPED, FieldRules, Numbering, ObjectType, Schema, SchemaError, Type};
use crate::Atype;
use crate::toml_file::line_of;

/// A new schema, and what it does to the rows that are stored.
#[derive(Debug)]
pub struct Evolution {
    /// It expects a backfill of every type that needs one.
    pub schema: Schema,
    pub impacts: Vec<Impact>,
    /// The types that must no longer be written under the old schema.
    pub barriers: BTreeSet<Type>,
}

impl Schema {
    /// Parses `source`, and refuses it if stored rows would have to change.
    pub fn evolve(&self, source: &str) -> Result<Self, SchemaError> {
        let Evolution { schema, impacts, barriers } = self.evolve_live(source)?;
        let section = |of: &Type| <[_; 2]>::from(schema.section_of(*of)).join(".");
        let Some(place) =
            impacts.into_iter().next().map(|it| it.place).or(barriers.first().map(section))
        else {
            return Ok(schema);
        };
        Err(SchemaError(format!(
            "{place}: this change reaches stored data, so it cannot be made at start; make it \
             with `tao schema apply`"
        )))
    }

    /// Like [`Self::evolve`], but allows changes to stored rows. The caller must judge the impacts.
    pub fn evolve_live(&self, source: &str) -> Result<Evolution, SchemaError> {
        let next = Self::parse(source, &self.renumber(source)?)?;
        let (impacts, barriers, history) = (Vec::new(), BTreeSet::new(), self.history.clone());
        let mut comparison = Comparison { old: self, new: &next, history, impacts, barriers };
        for (old, new) in self.objects.iter().zip(&next.objects).filter(|(old, _)| !old.is_dropped)
        {
            comparison.objects(old, new)?;
        }
        for (old, new) in
            self.assocs.iter().zip(&next.assocs).filter(|(old, _)| self.is_declared(old.number))
        {
            comparison.assocs(old, new)?;
        }
        let Comparison { mut history, impacts, barriers, .. } = comparison;
        for otype in next.declared_object_types() {
            let is_taken = |table: &String| {
                history.backfill.tables.values().any(|it| it.eq_ignore_ascii_case(table))
            };
            if otype.table.as_ref().is_some_and(is_taken) {
                let place = place(source, &["objects", &otype.name, "table"]);
                return Err(SchemaError(format!(
                    "{place}: a dropped type still has rows in this table; choose another"
                )));
            }
        }
        history.backfill.round += u64::from(!impacts.is_empty());
        history.fields.retain(|_, fields| *fields != Default::default());
        Ok(Evolution { schema: next.with_history(history), impacts, barriers })
    }

    /// The names that the known numbers have in `source`, after its renames and drops.
    fn renumber(&self, source: &str) -> Result<Numbering, SchemaError> {
        let (file, known) = (SchemaFile::parse(source)?.with_inverses()?, self.numbering());
        let objects = file
            .objects
            .iter()
            .map(|(name, it)| (&*name.0, it.renamed_from.as_ref().map(|it| &*it.0)));
        let assocs = file
            .assocs
            .iter()
            .map(|(name, it)| (&*name.0, it.renamed_from.as_ref().map(|it| &*it.0)));
        let follow = |group: &str, known: &[String], declared: Vec<(&str, Option<&str>)>| {
            let names: Vec<_> = known.iter().map(String::as_str).collect();
            let renames =
                evolve_fields::renames(&names, &declared).map_err(|(name, problem)| {
                    SchemaError(format!(
                        "{}: {problem}",
                        place(source, &[group, name, "renamed_from"])
                    ))
                })?;
            let now = |(number, name): (usize, &str)| match renames.get(name) {
                Some(new) => (*new).to_owned(),
                None if name.starts_with('(') || declared.iter().any(|(it, _)| *it == name) => {
                    name.to_owned()
                }
                None => format!("{DROPPED} {number})"),
            };
            Ok(names.iter().copied().enumerate().map(now).collect())
        };
        Ok(Numbering {
            objects: follow("objects", &known.objects, objects.collect())?,
            assocs: follow("assocs", &known.assocs, assocs.collect())?,
            history: History::default(),
        })
    }
}

/// Names a key of the file, with its line if the file has its section.
fn place(source: &str, path: &[&str]) -> String {
    let has_section = line_of(source, &path[..2]) != line_of(source, &path[..1]) || path.len() > 2;
    let line = line_of(source, path).filter(|_| has_section);
    line.map_or(String::new(), |line| format!("line {line}: ")) + &path.join(".")
}

struct Comparison<'a> {
    old: &'a Schema,
    new: &'a Schema,
    history: History,
    impacts: Vec<Impact>,
    barriers: BTreeSet<Type>,
}

impl Comparison<'_> {
    fn place(&self, of: Type, keys: &[&str]) -> String {
        let (group, name) = self.new.section_of(of);
        place(self.new.source(), &[&[group, name], keys].concat())
    }

    fn refuse(&self, of: Type, keys: &[&str], problem: &str) -> SchemaError {
        SchemaError(format!("{}: {problem}", self.place(of, keys)))
    }

    /// A write to either side of a pair changes both, so both get the barrier.
    fn bar(&mut self, of: Type) {
        self.barriers.insert(of);
        if let Type::Assoc(atype) = of {
            let inverses = [self.old, self.new].map(|it| it.assoc_type(atype).ok()?.inverse);
            self.barriers.extend(inverses.into_iter().flatten().map(Type::Assoc));
        }
    }

    fn add(&mut self, on: Type, kind: ImpactKind, place: String) {
        self.bar(on);
        self.history.backfill.types.insert(on);
        self.impacts.push(Impact { on, kind, place });
    }

    /// Has the backfill delete the claims that no unique field holds any more.
    fn release_claims(&mut self) {
        self.history.backfill.types.extend(self.new.claim_type.map(Type::Assoc));
    }

    fn drop_type(&mut self, of: Type, rules: &FieldRules) {
        let (group, name) = self.old.section_of(of);
        self.add(of, ImpactKind::DropType, format!("{group}.{name} is missing"));
        let fields = self.history.fields.entry(of).or_default();
        *fields = super::history::FieldHistory { removed: rules.width(), ..Default::default() };
    }

    fn objects(&mut self, old: &ObjectType, new: &ObjectType) -> Result<(), SchemaError> {
        let of = Type::Object(old.number);
        if new.is_dropped {
            self.drop_type(of, &old.fields);
            self.history.backfill.tables.extend(old.table.clone().map(|it| (old.number, it)));
            self.history.backfill.unique_fields.retain(|(otype, _)| *otype != old.number);
            old.fields.unique().for_each(|_| self.release_claims());
            return Ok(());
        }
        if old.table != new.table {
            return Err(self.refuse(
                of,
                &["table"],
                "its table cannot change, as that would alter stored data",
            ));
        }
        if old.is_synced != new.is_synced {
            self.bar(of);
        }
        self.limit(of, "expires_after", [old.expires_after, new.expires_after], ImpactKind::Expiry);
        self.fields(of, &old.fields, &new.fields)?;
        let leftovers = self.history.fields.get(&of).into_iter().flat_map(|it| it.leftovers.keys());
        let has_column = |name: &&str| leftovers.clone().any(|it| it.eq_ignore_ascii_case(name));
        match new
            .fields
            .declared()
            .map(|(name, _)| name)
            .find(has_column)
            .filter(|_| new.table.is_some())
        {
            Some(name) => Err(self.refuse(
                of,
                &["fields", name],
                "columns ignore letter case, so it would share one with the old field; choose \
                 another name",
            )),
            None => Ok(()),
        }
    }

    fn assocs(&mut self, old: &AssocType, new: &AssocType) -> Result<(), SchemaError> {
        let of = Type::Assoc(old.number);
        if old.inverse != new.inverse && self.old.is_filling(old.number) {
            let (_, name) = self.old.section_of(of);
            let problem = format!(
                "assocs.{name}: its inverse is still being filled; wait for that with `tao jobs \
                 wait`"
            );
            return Err(SchemaError(problem));
        }
        if new.is_dropped {
            self.drop_type(of, &old.fields);
            return Ok(());
        }
        self.limit(of, "keep", [old.keep, new.keep], ImpactKind::Cap);
        self.limit(of, "expires_after", [old.expires_after, new.expires_after], ImpactKind::Expiry);
        if old.owns != new.owns || old.is_synced != new.is_synced {
            self.bar(of);
        }
        self.fields(of, &old.fields, &new.fields)?;
        self.inverse(old, new);
        Ok(())
    }

    fn inverse(&mut self, old: &AssocType, new: &AssocType) {
        let of = Type::Assoc(old.number);
        let is_new = |atype| atype == old.number || self.old.assoc_type(atype).is_err();
        match (old.inverse, new.inverse) {
            (was, is) if was == is => {}
            (Some(was), None) if !self.new.is_declared(was) => self.bar(of),
            (None, Some(inverse)) if is_new(inverse) => {
                let kind = if inverse == old.number {
                    ImpactKind::MakeSymmetric
                } else {
                    ImpactKind::AddInverse
                };
                self.add(of, kind, self.place(of, &["inverse"]));
                self.limits_of_inverse(of, inverse);
                self.history.backfill.inverses.extend([old.number, inverse]);
            }
            _ => self.add(of, ImpactKind::Rewire, self.place(of, &["inverse"])),
        }
        // Both sides store the same fields, so they must read them alike.
        if let Some(inverse) = new.inverse.filter(|it| self.old.assoc_type(*it).is_err()) {
            let fields = self.history.fields.get(&of).cloned().unwrap_or_default();
            self.history.fields.insert(Type::Assoc(inverse), fields);
        }
    }

    /// What a new inverse's cap or expiry deletes is also gone from the type that has the data.
    fn limits_of_inverse(&mut self, of: Type, inverse: Atype) {
        let Ok(&AssocType { keep, expires_after, .. }) = self.new.assoc_type(inverse) else {
            return;
        };
        let limits = [
            keep.map(|_| ("keep", ImpactKind::Cap)),
            expires_after.map(|_| ("expires_after", ImpactKind::Expiry)),
        ];
        for (key, kind) in limits.into_iter().flatten() {
            self.add(of, kind, self.place(Type::Assoc(inverse), &[key]));
        }
    }

    /// A tighter limit deletes rows. A looser one only must not be enforced any more.
    fn limit<T: Ord + Copy>(
        &mut self,
        of: Type,
        key: &str,
        [old, new]: [Option<T>; 2],
        kind: ImpactKind,
    ) {
        if new.is_some_and(|new| old.is_none_or(|old| new < old)) {
            self.add(of, kind, self.place(of, &[key]));
        } else if old != new {
            self.bar(of);
        }
    }

    fn fields(&mut self, of: Type, old: &FieldRules, new: &FieldRules) -> Result<(), SchemaError> {
        let history = self.history.fields.entry(of).or_default();
        let changes = evolve_fields::compare(old, new, history).map_err(|(name, problem)| {
            self.refuse(of, &Vec::from_iter(["fields"].into_iter().chain(name)), &problem)
        })?;
        for FieldChange { old_name, name, kind } in changes {
            let Some(kind) = kind else {
                self.bar(of);
                continue;
            };
            if let Type::Object(otype) = of {
                let unclaimed = &mut self.history.backfill.unique_fields;
                let was_unclaimed = unclaimed.remove(&(otype, old_name.clone()));
                let is_unique = new.get(&name).is_some_and(|it| it.is_unique);
                if is_unique && (was_unclaimed || kind == ImpactKind::AddUnique) {
                    unclaimed.insert((otype, name.clone()));
                } else if !is_unique && old.get(&old_name).is_some_and(|it| it.is_unique) {
                    self.release_claims();
                }
            }
            self.add(of, kind, self.place(of, &["fields", &name]));
        }
        Ok(())
    }
}
