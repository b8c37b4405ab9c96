"""Files such as agents make: a deck, a Word file, a workbook, web pages, a PDF and Markdown."""

import datetime
import io

SALES = {"North": 120, "South": 95, "East": 143, "West": 71}
HEADINGS = """地区 负责人 一季度收入 二季度收入 三季度收入 四季度收入
全年合计 同比增长 客户数量 续约比例 主要风险 下一步计划"""
ROW = """华东地区 销售一部 120万元 135万元 128万元 160万元
543万元 25% 86 92% 大客户合同即将到期 提前三个月开始续约谈判"""


def saved(document):
    document.save(content := io.BytesIO())
    return content.getvalue()


def figure():
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(5, 2.5))
    drawing.subplots().bar(list(SALES), list(SALES.values()))
    return drawing


def chart():
    figure().savefig(content := io.BytesIO(), format="png")
    return content.getvalue()


def deck():
    import pptx
    from pptx.chart.data import CategoryChartData
    from pptx.enum.chart import XL_CHART_TYPE
    from pptx.util import Inches

    slides, data = (presentation := pptx.Presentation()).slides, CategoryChartData()
    for title in ("Sales this quarter", "By region", "The same in a picture", "Risks", "Next"):
        slides.add_slide(presentation.slide_layouts[5]).shapes.title.text = title
    data.categories = list(SALES)
    data.add_series("Units", list(SALES.values()))
    box = Inches(1), Inches(2), Inches(8), Inches(4)
    slides[1].shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, *box, data)
    slides[1].notes_slide.notes_text_frame.text = "Pause here for questions."
    slides[2].shapes.add_picture(io.BytesIO(chart()), *box)
    return saved(presentation)


def memo():
    import docx

    document = docx.Document()
    document.add_heading("Sales memo", 1)
    for step in ("Call the western accounts", "Review the prices", "Report back"):
        document.add_paragraph(step, style="List Number")
    document.add_picture(io.BytesIO(chart()))
    return saved(document)


def workbook():
    import openpyxl
    from openpyxl.chart import BarChart, Reference

    sheet, bars = (book := openpyxl.Workbook()).active, BarChart()
    sheet.append(["Region", "Units", "Price", "Total", "Due"])
    for row, (region, units) in enumerate(SALES.items(), 2):
        sheet.append([region, units, 12.5, f"=B{row}*C{row}", datetime.date(2026, 3, row)])
        sheet[f"D{row}"].number_format = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_)'
        sheet[f"E{row}"].number_format = "d mmm yyyy"
    bars.add_data(Reference(sheet, 2, 1, 2, 5), titles_from_data=True)
    sheet.add_chart(bars, "A8")
    return saved(book)


def nine_pages():
    from matplotlib.backends.backend_pdf import PdfPages

    with PdfPages(content := io.BytesIO()) as pages:
        for number in range(1, 10):
            (page := figure()).suptitle(f"Page {number}")
            pages.savefig(page)
    return content.getvalue()


def web_pages():
    drawn = "document.body.innerHTML = '<h1 style=color:teal>Drawn by a script</h1>'"
    return {
        "index.html": '<link rel=stylesheet href="style.css"><h1>Sales</h1><img src="chart.png">',
        "style.css": "h1 { color: white; background: navy; padding: 1em }",
        "chart.png": chart(),
        "drawn.html": f"<body><script>{drawn}</script></body>",
        "chinese.html": '<meta charset="gbk"><h1>季度销售报告</h1>'.encode("gbk"),
    }


def chinese_summary():
    lines = [HEADINGS.split(), ["---"] * 12, *[ROW.split()] * 4]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    opening = "# 销售总结\n\n**增长率：**25%，见[原始数据](https://example.com/data)。"
    return f"{opening}\n\n![图表](chart.png)\n\n{table}\n"


def by_case():
    """The files that answer each case."""
    return {
        "deck": {"sales.pptx": deck()},
        "memo": {"memo.docx": memo()},
        "workbook": {"sales.xlsx": workbook()},
        "site": web_pages(),
        "handout": {"handout.pdf": nine_pages()},
        "summary": {"summary.md": chinese_summary(), "chart.png": chart()},
        "log": {"log.txt": "".join(f"Line {n} of a long log of sales.\n" for n in range(4_000))},
    }
