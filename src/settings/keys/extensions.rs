//! The keys about skills, plugins and marketplaces.

use crate::key::Power::{Loosens, Tightens};
use crate::key::Scope::{ManagedOnly, Personal};
use crate::key::Shape::{Any, Flag, Map, Set, Table};
use crate::key::{Key, Shape};

pub const ENABLED_PLUGINS: &str = "enabledPlugins";
pub const PLUGIN_DIRS: &str = "cordon.pluginDirs";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    // Switching a plugin off takes its hooks away, so that counts as loosening too.
    Key::new(ENABLED_PLUGINS, Map(&Any), Loosens, "Which installed plugins are on, by NAME@MARKETPLACE."),
    Key::new(PLUGIN_DIRS, Shape::TEXTS, Loosens, "Folders that are loaded as plugins without being installed.").scope(Personal).acts_as(&[ENABLED_PLUGINS]),
    Key::new("extraKnownMarketplaces", Map(&Any), Loosens, "Marketplaces that `cordon plugin install` knows without their being added."),
    Key::new("pluginConfigs", Map(&Any), Loosens, "The values of each plugin's options."),
    Key::new("skillOverrides", Map(&Any), Loosens, "How each skill is offered: on, name-only, user-invocable-only or off."),
    Key::new("disableSkillShellExecution", Flag, Tightens, "The inline commands of skills do not run, except the administrator's."),
    Key::new("strictKnownMarketplaces", Set(&Table), Tightens, "The only sources of marketplaces.").scope(ManagedOnly),
    Key::new("allowedMarketplaces", Set(&Table), Tightens, "The same as strictKnownMarketplaces.").scope(ManagedOnly),
    Key::new("blockedMarketplaces", Shape::TABLES, Tightens, "Sources from which no marketplace or plugin may come.").scope(ManagedOnly),
];
