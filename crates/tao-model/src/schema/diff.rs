//! Describes the differences between two schemas, for people to read.

use std::collections::BTreeMap;
use std::time::Duration;

use humantime::format_duration;

use super::{ArenaPolicy, AssocType, FieldRule, FieldRules, ObjectType, Schema, Type};
use crate::Value;

/// The fields and settings of one section of the file.
struct Section<'a> {
    title: String,
    fields: Option<&'a FieldRules>,
    settings: Vec<(&'static str, String)>,
}

const NONE: &str = "none";

impl Schema {
    /// A line for each difference from `next`, which must have evolved from this schema.
    pub fn changes_to(&self, next: &Self) -> Vec<String> {
        let (mut old, mut lines) = (self.sections(), Vec::new());
        for (of, section) in next.sections() {
            lines.extend(section.changes_from(old.remove(&of).as_ref()));
        }
        lines.extend(old.values().map(|dropped| format!("- {}", dropped.title)));
        lines.extend(next.arena_section().changes_from(Some(&self.arena_section())));
        lines
    }

    fn sections(&self) -> BTreeMap<Type, Section<'_>> {
        let objects =
            self.declared_object_types().map(|it| (Type::Object(it.number), object_section(it)));
        let assocs =
            self.declared_assoc_types().map(|it| (Type::Assoc(it.number), self.assoc_section(it)));
        objects.chain(assocs).collect()
    }

    fn arena_section(&self) -> Section<'_> {
        // The default share is derived from the association types, so do not report it changing.
        let share = Some(self.object_arena.share)
            .filter(|share| *share != Self::default_object_share(&self.assocs));
        let [_, lifetime] = arena(self.object_arena);
        let settings =
            vec![("share", share.map_or("the default".into(), |it| it.to_string())), lifetime];
        Section { title: "object_arena".into(), fields: None, settings }
    }

    fn assoc_section<'a>(&self, atype: &'a AssocType) -> Section<'a> {
        let inverse = self.inverse_of(atype).map(|inverse| &inverse.name);
        let [from, to] = atype
            .ends
            .map(|end| or_none(end.and_then(|it| self.object_type(it).ok()).map(|it| &it.name)));
        let own = [
            ("inverse", or_none(inverse)),
            ("from", from),
            ("to", to),
            ("owns", atype.owns.to_string()),
            ("synced", atype.is_synced.to_string()),
            ("keep", or_none(atype.keep)),
            ("expires_after", time(atype.expires_after)),
            ("limit", atype.limit.to_string()),
            ("max_staleness", time(atype.max_staleness)),
        ];
        let settings = own.into_iter().chain(arena(atype.arena)).collect();
        Section { title: format!("assocs.{}", atype.name), fields: Some(&atype.fields), settings }
    }
}

fn object_section(otype: &ObjectType) -> Section<'_> {
    let unique = Some(Vec::from_iter(otype.fields.unique()).join(", ")).filter(|it| !it.is_empty());
    let settings = vec![
        ("max_staleness", time(otype.max_staleness)),
        ("unique", or_none(unique)),
        ("expires_after", time(otype.expires_after)),
        ("label", or_none(otype.label.as_ref())),
        ("synced", otype.is_synced.to_string()),
    ];
    Section { title: format!("objects.{}", otype.name), fields: Some(&otype.fields), settings }
}

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or(NONE.into(), |it| it.to_string())
}

fn time(time: Option<Duration>) -> String {
    or_none(time.map(format_duration))
}

fn arena(ArenaPolicy { share, lifetime }: ArenaPolicy) -> [(&'static str, String); 2] {
    [("share", share.to_string()), ("lifetime", format_duration(lifetime).to_string())]
}

fn field_settings(rule: &FieldRule) -> [(&'static str, String); 2] {
    let default = rule.default.as_ref().map(|value| match value {
        Value::String(text) => format!("{text:?}"),
        Value::Bytes(bytes) => format!("{:?}", String::from_utf8_lossy(bytes)),
        Value::Int(n) => n.to_string(),
        Value::Float(x) => x.to_string(),
        Value::Bool(flag) => flag.to_string(),
    });
    [("type", rule.kind.to_string()), ("default", or_none(default))]
}

fn changed(title: &str, old: &[(&str, String)], new: &[(&str, String)]) -> Vec<String> {
    let differing = old.iter().zip(new).filter(|(was, is)| was != is);
    differing.map(|((key, was), (_, is))| format!("~ {title}.{key}: from {was} to {is}")).collect()
}

impl Section<'_> {
    fn changes_from(&self, old: Option<&Self>) -> Vec<String> {
        let title = &self.title;
        let Some(old) = old else { return vec![format!("+ {title}")] };
        let mut lines = Vec::from_iter(
            (old.title != *title).then(|| format!("~ {title}: renamed from {}", old.title)),
        );
        let mut old_fields: BTreeMap<_, _> =
            old.fields.iter().flat_map(|it| it.declared()).collect();
        for (name, rule) in self.fields.iter().flat_map(|it| it.declared()) {
            let title = format!("{title}.fields.{name}");
            let former = rule.renamed_from.as_deref().and_then(|it| old_fields.remove_entry(it));
            lines.extend(former.map(|(former, _)| format!("~ {title}: renamed from {former}")));
            match former.map(|(_, was)| was).or(old_fields.remove(name)) {
                Some(was) => {
                    lines.extend(changed(&title, &field_settings(was), &field_settings(rule)))
                }
                None => lines.push(format!("+ {title}: {}", rule.kind)),
            }
        }
        lines.extend(old_fields.keys().map(|name| format!("- {title}.fields.{name}")));
        lines.extend(changed(title, &old.settings, &self.settings));
        lines
    }
}
