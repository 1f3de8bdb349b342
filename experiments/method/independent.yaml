# As many designs as Eureka and R2E have.
scheme: independent
candidates: 80
population: 16
