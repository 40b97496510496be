<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.waypost</groupId>
    <artifactId>waypost-java</artifactId>
    <version>0.1.0</version>
    <relativePath>../../client/java</relativePath>
  </parent>

  <artifactId>waypost-spring-example</artifactId>
  <name>Waypost example with Spring Boot</name>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <spring.boot.version>3.5.6</spring.boot.version>
    <spring.version>6.2.11</spring.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.waypost</groupId>
      <artifactId>waypost-jndi</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter</artifactId>
      <version>${spring.boot.version}</version>
    </dependency>
    <dependency>
      <groupId>org.springframework</groupId>
      <artifactId>spring-jms</artifactId>
      <version>${spring.version}</version>
    </dependency>
  </dependencies>

  <build>
    <finalName>spring-example</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
