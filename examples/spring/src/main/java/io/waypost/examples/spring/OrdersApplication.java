package io.waypost.examples.spring;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.support.destination.DestinationResolver;
import org.springframework.jms.support.destination.JndiDestinationResolver;

/** An ordinary Spring Boot application. Only {@code jndi.properties} knows of Waypost. */
@SpringBootApplication
public class OrdersApplication {
    @Bean
    static DestinationResolver destinationResolver() {
        return new JndiDestinationResolver();
    }

    /** What a listener returns goes to the sender's reply queue. */
    @JmsListener(destination = "jms/Orders")
    String confirm(String order) {
        return "confirmed: " + order;
    }

    public static void main(String[] arguments) throws JMSException {
        try (ConfigurableApplicationContext spring = SpringApplication.run(OrdersApplication.class, arguments)) {
            Message reply = spring.getBean(JmsTemplate.class)
                    .sendAndReceive("jms/Orders", session -> session.createTextMessage("two crates of lemons"));
            System.out.println(reply.getBody(String.class));
        }
    }
}
