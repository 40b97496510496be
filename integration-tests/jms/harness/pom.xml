<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>io.waypost</groupId>
    <artifactId>waypost-jms</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>waypost-harness</artifactId>
  <name>Starts Waypost's programs for Java tests</name>

  <dependencies>
    <dependency>
      <groupId>com.grack</groupId>
      <artifactId>nanojson</artifactId>
    </dependency>
  </dependencies>
</project>
