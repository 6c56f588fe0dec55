# From the top of the checkout: docker build -f packaging/master/Dockerfile -t bitdew .
FROM debian:12-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libseccomp2 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 742 --home-dir /var/lib/bitdew bitdew \
    && install -d -m 0700 -o bitdew -g bitdew /var/lib/bitdew

COPY pyproject.toml README.md /src/
COPY bitdew /src/bitdew
COPY certify /src/certify
COPY master /src/master
COPY volunteer /src/volunteer

# The master's slots settle disputes, so they need the libraries that jobs import.
ARG LIBRARIES=""
RUN python3 -m venv /opt/bitdew \
    && /opt/bitdew/bin/pip install --no-cache-dir /src $LIBRARIES

ENV PATH=/opt/bitdew/bin:/usr/bin:/bin BITDEW_HOME=/var/lib/bitdew
USER 742
VOLUME /var/lib/bitdew
EXPOSE 7420
HEALTHCHECK --start-period=60s CMD ["bitdew", "health"]

# The image has no bubblewrap, which a container's default seccomp profile stops. Tasks are
# confined by Landlock, which needs no privilege.
ENTRYPOINT ["tini", "--", "bitdew"]
CMD ["serve"]
