//! The toolchain presets, and which of them would cure a refusal.

use std::path::Path;
use std::sync::LazyLock;

use super::network::{Host, HostPattern};

pub struct Preset {
    pub name: &'static str,
    /// A settings layer like any other.
    pub toml: &'static str,
    /// The user's own caches, beneath the home folder, that the preset stands in for.
    real_caches: &'static [&'static str],
}

macro_rules! preset {
    ($name:literal $(, $cache:literal)*) => {
        Preset {
            name: $name,
            toml: include_str!(concat!("../../policies/presets/", $name, ".toml")),
            real_caches: &[$($cache),*],
        }
    };
}

pub const PRESETS: &[Preset] = &[
    preset!("cargo", ".cargo/registry", ".cargo/git"),
    preset!("ci"),
    preset!("github"),
    preset!("go", "go/pkg", ".cache/go-build"),
    preset!("maven", ".m2/repository"),
    preset!("npm", ".npm", ".cache/yarn"),
    preset!("pip", ".cache/pip", ".cache/uv"),
    preset!("ssh"),
    // These share hosts with those above, which a refusal names first.
    preset!("deno", ".cache/deno"),
    preset!("gradle", ".gradle"),
];

/// Whether the preset is a toolchain's, with a cache, and not just a list of hosts.
pub fn has_cache(name: &str) -> bool {
    let mut presets = PRESETS.iter();
    presets.any(|preset| preset.name == name && !preset.real_caches.is_empty())
}

/// The user's own caches that this entry of `cordon.cacheEnv` stands in for, if it is a preset's.
pub fn caches_behind(variable: &str, template: &str) -> Option<&'static [&'static str]> {
    let has_entry = |preset: &Preset| {
        let settings: toml::Table = preset.toml.parse().ok()?;
        let own = settings.get("cordon")?.get("cacheEnv")?.get(variable)?;
        (own.as_str()? == template).then_some(preset.real_caches)
    };
    let presets = PRESETS.iter();
    let mut likely = presets.filter(|preset| preset.toml.contains(variable));
    likely.find_map(has_entry)
}

/// The preset that allows this host and port.
pub fn for_host(host: &Host, port: u16) -> Option<&'static str> {
    static HOSTS: LazyLock<Vec<(HostPattern, &str)>> = LazyLock::new(|| {
        let named = |preset: &Preset| {
            let name = preset.name;
            let hosts = hosts_of(preset).unwrap_or_default();
            hosts.into_iter().map(move |hosts| (hosts, name))
        };
        PRESETS.iter().flat_map(named).collect()
    });
    let found = HOSTS.iter().find(|(hosts, _)| hosts.matches(host, port));
    found.map(|&(_, name)| name)
}

/// Whether the preset of this name allows this host and port.
pub fn allows(name: &str, host: &Host, port: u16) -> bool {
    let named = PRESETS.iter().filter(|preset| preset.name == name);
    let mut hosts = named.filter_map(hosts_of).flatten();
    hosts.any(|hosts| hosts.matches(host, port))
}

fn hosts_of(preset: &Preset) -> Option<Vec<HostPattern>> {
    let settings: toml::Table = preset.toml.parse().ok()?;
    let network = settings.get("sandbox")?.get("network")?;
    let entries = network.get("allowedDomains")?.as_array()?;
    entries
        .iter()
        .map(|entry| entry.as_str()?.parse().ok())
        .collect()
}

/// The preset whose tool would write this path, or make it on the way to its cache.
pub fn for_cache(home: &Path, path: &Path) -> Option<&'static str> {
    let path = path.strip_prefix(home).ok()?;
    // Every program shares `.cache`.
    let is_shared = Path::new(".cache").starts_with(path);
    let is_meant = |cache: &&str| path.starts_with(cache) || Path::new(cache).starts_with(path);
    let mut presets = PRESETS.iter().filter(|_| !is_shared);
    let found = presets.find(|preset| preset.real_caches.iter().any(is_meant));
    found.map(|preset| preset.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_has_hosts_and_is_named_for_them_on_https_alone() {
        for preset in PRESETS.iter().filter(|preset| preset.name != "ci") {
            assert!(!hosts_of(preset).unwrap().is_empty(), "{}", preset.name);
        }
        let cure = |host: &str, port| for_host(&host.parse().unwrap(), port);
        assert_eq!(cure("PyPI.org", 443), Some("pip"));
        assert_eq!(cure("github.com", 80), None);
        assert_eq!(cure("pypi.org.test", 443), None);
    }

    #[test]
    fn a_preset_is_named_for_its_cache_and_not_for_its_neighbours() {
        let cure = |path: &str| for_cache(Path::new("/h"), Path::new(path));
        assert_eq!(cure("/h/.cargo/registry/index/x"), Some("cargo"));
        assert_eq!(cure("/h/.m2"), Some("maven"));
        for path in ["/h", "/h/.cache", "/h/.cargo/bin/x", "/h/.npmrc", "/w/.npm"] {
            assert_eq!(cure(path), None, "{path}");
        }
    }
}
