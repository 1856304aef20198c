# See docs/guides/installing.md for how to start it.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN mkdir -p /out/usr/bin /out/tmp /data && chmod 1777 /out/tmp && \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -o /out/usr/bin/keelq \
    -ldflags "-s -w -X github.com/keelq/keelq/internal/cli.Version=$VERSION" ./cmd/keelq

FROM scratch
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /data /var/lib/keelq
USER 65532:65532
ENV KEELQ_HOME=/var/lib/keelq PATH=/usr/bin
VOLUME /var/lib/keelq
EXPOSE 5672 9157
ENTRYPOINT ["keelq"]
CMD ["run"]
