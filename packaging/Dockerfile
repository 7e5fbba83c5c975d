# From the top of the checkout:
#   docker build -f packaging/Dockerfile --build-arg RETRYSCOPE_COMMIT=$(git rev-parse HEAD) -t retryscope:0.1.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
ARG RETRYSCOPE_COMMIT
WORKDIR /source
COPY . .
RUN cargo install --locked --path retry-user --root /built && strip /built/bin/retryscope

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /built/bin/retryscope /usr/bin/
EXPOSE 10066
ENTRYPOINT ["retryscope"]
CMD ["daemon", "--listen", "0.0.0.0:10066"]
