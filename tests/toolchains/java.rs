//! Maven and Gradle. The builds use no plugin, since each would need dozens of files served.

use crate::support::World;
use crate::tool::{PACKAGES, Tool, digest, publish_archive, tools};

const MAVEN: Tool = Tool {
    name: "Maven",
    preset: "maven",
    programs: &["mvn"],
    hosts: &["repo.maven.apache.org"],
    set_up,
    script: "sed \"s/PARENT/$P/\" pom.in > pom.xml; mvn -B ${OFFLINE:+--offline} validate",
};

tools! {
    maven_works_in_and_out: MAVEN;
    gradle_works_in_and_out: Tool {
        name: "Gradle",
        preset: "gradle",
        programs: &["gradle"],
        script: "gradle -q --no-daemon ${OFFLINE:+--offline} say",
        ..MAVEN
    };
}

const BUILD: &str = r#"
repositories { mavenCentral() }
configurations { wanted }
dependencies { wanted "test:${System.getenv('P')}:1@jar" }
tasks.register('say') { doLast { println zipTree(configurations.wanted.singleFile).singleFile.text } }
"#;

fn set_up(world: &mut World) {
    let pom = |inside: String| {
        format!(
            "<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>{inside}</project>"
        )
    };
    let id = |name: &str| {
        format!("<groupId>test</groupId><artifactId>{name}</artifactId><version>1</version>")
    };
    for name in PACKAGES {
        let served = format!("repo.maven.apache.org/maven2/test/{name}/1/{name}-1");
        let property = format!("<properties><text>{name} works</text></properties>");
        world.write(
            format!("../outside/{served}.pom"),
            pom(id(name) + &property),
        );
        let sum = digest(world, "sha1sum", &format!("{served}.pom"));
        world.write(format!("../outside/{served}.pom.sha1"), sum);
        publish_archive(
            world,
            &format!("{served}.jar"),
            &[("text".into(), format!("{name} works"))],
        );
    }
    let app = "<artifactId>app</artifactId><name>${text}</name>";
    world.write(
        "pom.in",
        pom(format!(
            "<parent>{}<relativePath/></parent>{app}",
            id("PARENT")
        )),
    );
    world.write("settings.gradle", "rootProject.name = 'app'\n");
    world.write("build.gradle", BUILD);

    world.sh("keytool -importcert -noprompt -file ../outside/ca.pem -keystore ../trusted -storepass public");
    // Java takes the home from the account, and not from `HOME`.
    let options = format!(
        "-Duser.home={} -Djavax.net.ssl.trustStore={} -Djavax.net.ssl.trustStorePassword=public -XX:TieredStopAtLevel=1",
        world.home.display(),
        world.root.join("trusted").display(),
    );
    world.env.insert("JAVA_TOOL_OPTIONS".into(), options.into());
}
