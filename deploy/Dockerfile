# The daemon and tensorctl, for CPUs. Build it from the repository's root, or with deploy/build-image.
ARG BASE_IMAGE=docker.io/library/debian:12-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY cmake/list-packages cmake/
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
       $(cmake/list-packages build bundle)
COPY . .
ARG CCACHE_DIR=/var/cache/ccache
ARG CCACHE_MAXSIZE=5G
ARG LANG
RUN --mount=type=cache,target=/var/cache/ccache \
    cmake -G Ninja -B build -DCMAKE_BUILD_TYPE=Release -DTENSORD_BUILD_TESTS=OFF \
    && ninja -C build -j "$(nproc)" tensord tensorctl \
    && deploy/bundle --output /tmp/tensord.tar \
    && tar -xf /tmp/tensord.tar -C /opt

FROM ${BASE_IMAGE}
COPY --from=build /opt/tensord /opt/tensord
RUN useradd --system --uid 747 --user-group tensord \
    && install -d -o tensord -g tensord -m 700 /var/cache/tensord
ENV PATH=/opt/tensord/bin:/usr/local/bin:/usr/bin:/bin
USER 747:747
VOLUME /var/cache/tensord
EXPOSE 7470
HEALTHCHECK CMD ["tensorctl", "devices", "--timeout", "5s"]
ENTRYPOINT ["tensord", "--cache-dir", "/var/cache/tensord"]
CMD ["--listen", "0.0.0.0:7470"]
