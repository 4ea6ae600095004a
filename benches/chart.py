"""A bar chart of CPU per request, as SVG."""

ROW, LEFT, WIDTH = 22, 230, 440


def draw_chart(costs: dict[str, dict[str, float]]) -> str:
    longest = max(cost for servers in costs.values() for cost in servers.values())
    shapes, y = [], 0
    for scenario, servers in costs.items():
        y += ROW * 3 // 2
        shapes.append(
            f'<text x="10" y="{y}" font-weight="bold">{scenario}: µs of CPU a request</text>'
        )
        for name, cost in servers.items():
            y, width = y + ROW, cost / longest * WIDTH
            colour = "#0a7d55" if name.startswith("bloomgate") else "#9aa3ad"
            shapes.append(
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>'
                f'<rect x="{LEFT}" y="{y - 13}" width="{width:.0f}" height="16" fill="{colour}"/>'
                f'<text x="{LEFT + width + 6:.0f}" y="{y}">{cost:.1f}</text>'
            )
    size = f'width="{LEFT + WIDTH + 50}" height="{y + ROW}"'
    body = "\n".join(shapes)
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">\n<rect {size} fill="white"/>\n{body}\n</svg>\n'
