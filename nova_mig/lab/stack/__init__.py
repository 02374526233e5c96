"""A real cloud in the lab: Nova's services, Glance and RabbitMQ, and further compute hosts."""
