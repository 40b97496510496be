<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.waypost</groupId>
    <artifactId>waypost-jms</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>waypost-tck-runner</artifactId>
  <name>Runs the Jakarta Messaging TCK against Waypost</name>

  <dependencies>
    <dependency>
      <groupId>io.waypost</groupId>
      <artifactId>waypost-jndi</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>io.waypost</groupId>
      <artifactId>waypost-harness</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter-engine</artifactId>
    </dependency>
    <dependency>
      <groupId>org.junit.platform</groupId>
      <artifactId>junit-platform-launcher</artifactId>
    </dependency>
    <dependency>
      <groupId>info.picocli</groupId>
      <artifactId>picocli</artifactId>
      <version>4.7.7</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>${slf4j.version}</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
