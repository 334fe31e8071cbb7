# From the repository's root: docker build -f deploy/Dockerfile -t streamguard .
FROM golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /streamguard ./cmd/streamguard

FROM scratch
COPY --from=build /streamguard /usr/bin/streamguard
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENV PATH=/usr/bin STREAMGUARD_CONFIG=/etc/streamguard/config.toml STREAMGUARD_LISTEN=:6380 STREAMGUARD_DEFAULT_ADMIN=:9380
EXPOSE 6380 9380
ENTRYPOINT ["streamguard"]
CMD ["run"]
