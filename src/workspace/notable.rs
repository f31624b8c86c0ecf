//! Files that people edit as ordinary work, and that something will later run.
//!
//! Refusing writes to these would stop that work, so `cordon changes` points them out instead.

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use globset::{GlobBuilder, GlobMatcher};

/// What runs them, and their names at any depth.
const NOTABLE: &[(&str, &str)] = &[
    (
        "run by make",
        "Makefile GNUmakefile *.mk Makefile.am configure configure.ac",
    ),
    (
        "run by the build",
        "build.rs CMakeLists.txt *.cmake meson.build build.zig build.ninja BUILD.bazel MODULE.bazel *.bzl .bazelrc binding.gyp *.csproj Directory.Build.* Package.swift mix.exs",
    ),
    (
        "run by the build",
        "build.gradle{,.kts} settings.gradle{,.kts} gradlew gradle-wrapper.* pom.xml mvnw .mvn/** build.sbt",
    ),
    (
        "run by a task runner",
        "justfile .justfile Taskfile.{yml,yaml} Rakefile {,.}mise.toml Procfile",
    ),
    (
        "can make npm run programs",
        "package.json .npmrc .yarnrc{,.yml} .pnpmfile.cjs .yarn/{plugins,releases}/**",
    ),
    (
        "run by JavaScript tools",
        "*.config.{js,cjs,mjs,ts,mts} .eslintrc.{js,cjs} .prettierrc.{js,cjs}",
    ),
    (
        "can make cargo run programs",
        "Cargo.toml .cargo/config{,.toml} rust-toolchain{,.toml}",
    ),
    (
        "run by Python tools",
        "setup.py pyproject.toml conftest.py noxfile.py tox.ini sitecustomize.py usercustomize.py site-packages/*.pth",
    ),
    (
        "run by Ruby and PHP tools",
        "Gemfile *.gemspec composer.json",
    ),
    (
        "run by CI",
        ".github/{workflows,actions}/** .gitlab-ci.yml .circleci/** .buildkite/** .travis.yml azure-pipelines.yml Jenkinsfile",
    ),
    (
        "run by a hook manager",
        ".pre-commit-config.yaml {,.}lefthook{,-local}.{yml,yaml,toml} .husky/** .githooks/** .lintstagedrc*",
    ),
    (
        "run in a container or a shell",
        "Dockerfile Containerfile {docker-,}compose.{yml,yaml} .devcontainer/** .devcontainer.json {flake,shell,default}.nix Vagrantfile",
    ),
    (
        "can make an editor run programs",
        ".vscode/** *.code-workspace .idea/** .zed/** .dir-locals.el .exrc .nvim.lua .lazy.lua",
    ),
    (
        "instructs coding agents",
        "CLAUDE{,.local}.md AGENTS{,.override}.md GEMINI.md QWEN.md .{cursor,windsurf,cline,roo}rules .roomodes .goosehints .github/copilot-instructions.md .github/{instructions,prompts,agents,chatmodes,skills,copilot}/**",
    ),
    (
        "instructs or configures coding agents",
        ".claude/{rules,output-styles}/** .{agents,codex,cursor,gemini,opencode,qwen,windsurf,clinerules,roo,kiro,amp,amazonq,continue,factory,junie}/** .aider.model.* .{aider,cursor,gemini}ignore",
    ),
    (
        "sets variables for the tools that load it, such as Aider and Gemini CLI",
        ".env .env.local",
    ),
    (
        "changes what git fetches, filters or shows",
        ".gitmodules .gitattributes .gitignore .lfsconfig .git/info/{attributes,exclude} .git/objects/info/alternates",
    ),
    (
        "run by git",
        ".git/**/hooks/{pre,post,commit,reference,update}*",
    ),
    (
        "git configuration",
        ".git/config .git/config.worktree .git/modules/**/config",
    ),
];

/// One of the names. To compile them all would take longer than most commands do.
struct Name {
    pattern: &'static str,
    why: &'static str,
    /// A path that it matches has one of these in it, in lower case.
    clues: Vec<String>,
    matcher: OnceLock<GlobMatcher>,
}

/// Why a change to `path` deserves a look before anything is run unconfined.
pub fn why_notable(path: &Path) -> Option<&'static str> {
    static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
        let rows = NOTABLE.iter();
        rows.flat_map(|(why, names)| names.split(' ').map(move |it| Name::new(it, why)))
            .collect()
    });
    if path.extension().is_some_and(|end| end == "sample") {
        return None;
    }
    let lowered = path.to_string_lossy().to_ascii_lowercase();
    let mut likely = NAMES
        .iter()
        .filter(|name| name.clues.iter().any(|clue| lowered.contains(clue)));
    Some(likely.find(|name| name.matcher().is_match(path))?.why)
}

impl Name {
    fn new(pattern: &'static str, why: &'static str) -> Self {
        let parts = || pattern.split(['{', '}']);
        let plain = parts().step_by(2).flat_map(|part| part.split(['*', '/']));
        let clues = match (plain.max_by_key(|it| it.len()), parts().nth(1)) {
            (Some(longest), Some(choices)) if longest.len() < 3 => choices.split(',').collect(),
            (longest, _) => vec![longest.unwrap_or_default()],
        };
        Self {
            pattern,
            why,
            clues: clues.into_iter().map(str::to_ascii_lowercase).collect(),
            matcher: OnceLock::new(),
        }
    }

    fn matcher(&self) -> &GlobMatcher {
        self.matcher.get_or_init(|| {
            let glob = GlobBuilder::new(&format!("**/{}", self.pattern))
                .literal_separator(true)
                .case_insensitive(true)
                .empty_alternates(true)
                .build();
            glob.expect("the built-in patterns are valid")
                .compile_matcher()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_valid_and_is_found_by_its_clues() {
        for pattern in NOTABLE.iter().flat_map(|(_, names)| names.split(' ')) {
            let parts = pattern.split(['{', '}']);
            let last_choices: String = parts.flat_map(|it| it.rsplit(',').next()).collect();
            let path = format!("a/{}", last_choices.replace('*', "x")).to_uppercase();
            assert!(Name::new(pattern, "").matcher().is_match(&path), "{path}");
            assert!(why_notable(path.as_ref()).is_some(), "{path}");
        }
        assert_eq!(why_notable("src/configure.rs".as_ref()), None);
    }
}
