//! Describes the differences between two schemas, for people to read.

use std::time::Duration;

use humantime::format_duration;

use super::{ArenaPolicy, AssocType, FieldRules, ObjectType, Schema};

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
        let groups = self.sections().into_iter().zip(next.sections());
        let lines = groups.flat_map(|(old, new)| {
            new.iter()
                .enumerate()
                .flat_map(|(n, new)| new.changes_from(old.get(n)))
                .collect::<Vec<_>>()
        });
        lines.collect()
    }

    /// The object types, the association types and the object arena. Types are in number order.
    fn sections(&self) -> [Vec<Section<'_>>; 3] {
        let assocs = self.declared_assoc_types().map(|atype| self.assoc_section(atype));
        // The default share is derived from the association types, so do not report it changing.
        let share = Some(self.object_arena.share)
            .filter(|share| *share != Self::default_object_share(&self.assocs));
        let [_, lifetime] = arena(self.object_arena);
        let settings =
            vec![("share", share.map_or("the default".into(), |it| it.to_string())), lifetime];
        [
            self.objects.iter().map(object_section).collect(),
            assocs.collect(),
            vec![Section { title: "object_arena".into(), fields: None, settings }],
        ]
    }

    fn assoc_section<'a>(&self, atype: &'a AssocType) -> Section<'a> {
        let inverse = self.inverse_of(atype).map_or(NONE, |inverse| &inverse.name);
        let [from, to] = atype.ends.map(|end| {
            end.and_then(|it| self.object_type(it).ok()).map_or(NONE, |it| &it.name).to_owned()
        });
        let own = [
            ("inverse", inverse.to_owned()),
            ("from", from),
            ("to", to),
            ("limit", atype.limit.to_string()),
            staleness(atype.max_staleness),
        ];
        let settings = own.into_iter().chain(arena(atype.arena)).collect();
        Section { title: format!("assocs.{}", atype.name), fields: Some(&atype.fields), settings }
    }
}

fn object_section(otype: &ObjectType) -> Section<'_> {
    let unique = Some(Vec::from_iter(otype.fields.unique()).join(", ")).filter(|it| !it.is_empty());
    let settings = vec![staleness(otype.max_staleness), ("unique", unique.unwrap_or(NONE.into()))];
    Section { title: format!("objects.{}", otype.name), fields: Some(&otype.fields), settings }
}

fn staleness(bound: Option<Duration>) -> (&'static str, String) {
    ("max_staleness", bound.map_or(NONE.into(), |bound| format_duration(bound).to_string()))
}

fn arena(ArenaPolicy { share, lifetime }: ArenaPolicy) -> [(&'static str, String); 2] {
    [("share", share.to_string()), ("lifetime", format_duration(lifetime).to_string())]
}

impl Section<'_> {
    fn changes_from(&self, old: Option<&Self>) -> Vec<String> {
        let title = &self.title;
        let Some(old) = old else { return vec![format!("+ {title}")] };
        let is_new = |name: &str| old.fields.is_some_and(|old| old.get(name).is_none());
        let fields = self.fields.iter().flat_map(|rules| rules.declared());
        let fields = fields
            .filter(|(name, _)| is_new(name))
            .map(|(name, rule)| format!("+ {title}.fields.{name}: {}", rule.kind));
        let settings = old.settings.iter().zip(&self.settings).filter(|(was, is)| was != is);
        let settings =
            settings.map(|((key, was), (_, is))| format!("~ {title}.{key}: from {was} to {is}"));
        fields.chain(settings).collect()
    }
}
