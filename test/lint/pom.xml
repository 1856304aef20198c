<?xml version="1.0" encoding="UTF-8"?>
<!-- Runs PMD for make lint-java, which names the files in lint.files. Nothing is built from it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>keelq</groupId>
  <artifactId>lint</artifactId>
  <version>1</version>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <build>
    <sourceDirectory>../..</sourceDirectory>
    <plugins>
      <plugin>
        <artifactId>maven-pmd-plugin</artifactId>
        <version>3.28.0</version>
        <configuration>
          <includes>
            <include>${lint.files}</include>
          </includes>
          <rulesets>
            <ruleset>${project.basedir}/pmd.xml</ruleset>
          </rulesets>
          <targetJdk>17</targetJdk>
          <linkXRef>false</linkXRef>
          <printFailingErrors>true</printFailingErrors>
          <!-- A file that does not parse would otherwise pass. -->
          <skipPmdError>false</skipPmdError>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
