<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.waypost</groupId>
    <artifactId>waypost-java</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>waypost-jndi-javax</artifactId>
  <name>Waypost JNDI provider for javax.jms</name>

  <dependencies>
    <dependency>
      <groupId>org.apache.qpid</groupId>
      <artifactId>qpid-jms-client</artifactId>
      <version>${qpid.javax.version}</version>
    </dependency>
    <dependency>
      <groupId>com.grack</groupId>
      <artifactId>nanojson</artifactId>
      <optional>true</optional>
    </dependency>
  </dependencies>

  <build>
    <sourceDirectory>${project.build.directory}/javax-sources</sourceDirectory>
    <plugins>
      <plugin>
        <!-- The two JMS lines differ, for us, only in the name of the package. -->
        <artifactId>maven-antrun-plugin</artifactId>
        <version>3.1.0</version>
        <executions>
          <execution>
            <phase>generate-sources</phase>
            <goals>
              <goal>run</goal>
            </goals>
            <configuration>
              <target>
                <delete dir="${project.build.sourceDirectory}"/>
                <copy todir="${project.build.sourceDirectory}" encoding="UTF-8" preservelastmodified="true">
                  <fileset dir="${project.basedir}/../src/main/java"/>
                  <filterchain>
                    <replacestring from="jakarta.jms" to="javax.jms"/>
                  </filterchain>
                </copy>
              </target>
            </configuration>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
